core_sources += files('attribute_proto.c', 'deserialize.c', 'groups.c', 'library_calls.c', 'literal_proto.c',
  'literal_text.c', 'parse.c', 'parse_attributes.c', 'print.c', 'program.c', 'reader.c', 'replace.c',
  'safetensors_types.c', 'scanner.c', 'serialize.c')
core_sources += files('manual.c', 'sharding_proto.c', 'sharding_text.c', 'sparse_product.c')
