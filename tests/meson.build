check = libraries['check']
test_main = declare_dependency(
  link_whole: static_library('test_main', 'support/main.c', include_directories: includes, dependencies: check),
  include_directories: includes,
  dependencies: check)
# Check's own limit is 4 s, which a sanitizer build on a busy machine can exceed.
# The tests take the CPU to be the first device, unless they ask for a GPU. None may find a server that is running.
test_environment = {'CK_DEFAULT_TIMEOUT': '120', 'CUDA_VISIBLE_DEVICES': '', 'TENSORD_SERVER': 'private'}

if has_cuda
  subdir('simulator')
endif
subdir('core')
subdir('compiler')
subdir('devices')
subdir('server')
subdir('client')
subdir('fuzz')
if has_cuda
  subdir('cuda')
endif
