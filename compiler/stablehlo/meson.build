stablehlo_sources = files('bytecode.c', 'convert_calls.c', 'convert_control.c', 'convert_data.c', 'emit.c',
  'entries.c', 'export.c', 'module.c', 'operations.c', 'platforms.c', 'properties.c', 'regions.c', 'rules.c')
compiler_sources += stablehlo_sources
