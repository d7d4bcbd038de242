stablehlo_sources = files('bytecode.c', 'convert_calls.c', 'convert_collectives.c', 'convert_control.c',
  'convert_data.c', 'convert_shardings.c', 'emit.c', 'entries.c', 'export.c', 'meshes.c', 'module.c', 'operations.c',
  'platforms.c', 'properties.c', 'regions.c', 'rules.c', 'shardings.c')
compiler_sources += stablehlo_sources
