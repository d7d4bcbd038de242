compiler_sources = files('compile.c', 'describe.c', 'figures.c', 'options.c', 'pass_list.c')
subdir('target')
subdir('stablehlo')
subdir('rewrite')
subdir('expand')
subdir('collectives')
subdir('passes')
subdir('partition')
subdir('kernel')
subdir('library')
subdir('routines')
subdir('lower')
subdir('stream')
subdir('plan')
subdir('llvm')
subdir('cpu')
compiler_arguments = []
subdir('assembler')
if has_cuda
  subdir('cuda')
endif

compiler = declare_dependency(
  link_with: static_library('compiler', compiler_sources, c_args: compiler_arguments,
    dependencies: [core, llvm, jansson]),
  dependencies: [core, llvm, jansson])
