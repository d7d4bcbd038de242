project('tensord',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=release'])

fs = import('fs')
has_server = get_option('server')
is_wheel = get_option('wheel')
has_tests = has_server and get_option('tests') and not is_wheel

# All that is missing is named at once, with the command that installs it: a user of pip may have no checkout.
missing = []
libraries = {}
if add_languages('c', native: false, required: false)
  cc = meson.get_compiler('c')
  missing += cc.has_header('uthash.h') ? [] : 'uthash'
  missing += cc.has_header('xxhash.h') ? [] : 'xxHash'
else
  missing += 'a C compiler'
endif
protoc = find_program('protoc-c', required: false)
missing += protoc.found() ? [] : 'protoc-c'
help2man = find_program('help2man', required: false)
missing += help2man.found() or is_wheel ? [] : 'help2man'
versions = {'libprotobuf-c': [], 'openssl': ['>=3.0'], 'jansson': [], 'libzip': []}
if has_server
  versions += {'libuv': ['>=1.44'], 'libmicrohttpd': [], 'libseccomp': [], 'libsystemd': [], 'inih': [],
    'ucx': ['>=1.13']}
  llvm_config = find_program('llvm-config-19', 'llvm-config', version: ['>=19', '<20'], required: false)
  llvm_headers = llvm_config.found() ? run_command(llvm_config, '--includedir', check: true).stdout().strip() : ''
  missing += llvm_config.found() and fs.exists(llvm_headers / 'llvm-c/Core.h') ? [] : 'LLVM 19'
endif
versions += has_tests ? {'check': []} : {}
foreach name, version : versions
  libraries += {name: dependency(name, version: version, method: 'pkg-config', required: false)}
  missing += libraries[name].found() ? [] : ' '.join([name] + version)
endforeach
if missing.length() > 0
  group = has_tests ? 'build' : 'client'
  group = has_server and not has_tests ? 'server' : group
  advice = run_command('scripts/setup', '--print', group, check: false).stderr()
  if has_server
    advice += 'To build only the clients, add ' + (is_wheel ? '-Csetup-args=' : '') + '-Dserver=false.\n'
  endif
  error('tensord cannot be built without: ' + ', '.join(missing) + '.\n' + advice)
endif

# The evaluator defines each rounding, so the C compiler must not contract or reorder arithmetic.
add_project_arguments('-D_GNU_SOURCE', '-DTD_VERSION="@0@"'.format(meson.project_version()),
  '-ffp-contract=off', '-Wshadow', '-Wvla', '-Wstrict-prototypes', '-Wmissing-prototypes',
  '-Wno-missing-field-initializers', language: 'c')

includes = include_directories('.', 'include')
libm = cc.find_library('m')
threads = dependency('threads')
protobuf_c = libraries['libprotobuf-c']
openssl = libraries['openssl']
jansson = libraries['jansson']

program_dir = get_option('bindir')
server_dir = get_option('libexecdir') / 'tensord'
if is_wheel
  python = import('python').find_installation(pure: false)
  program_dir = python.get_install_dir() / 'tensord'
  server_dir = program_dir
endif

if has_server
  llvm_libraries = ['--libs']
  llvm_needs = []
  if get_option('static_llvm')
    llvm_libraries = ['--link-static', '--libs', 'nativecodegen', 'nvptxcodegen', 'orcjit', 'passes', 'bitreader']
    llvm_needs = ['-lz', '-lzstd', '-lstdc++', '-Wl,--gc-sections']
  endif
  llvm = declare_dependency(
    compile_args: ['-isystem', llvm_headers],
    link_args: run_command(llvm_config, '--ldflags', llvm_libraries, check: true).stdout().split() + llvm_needs)
endif

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda').require(has_server))
cuda_root = nvcc.found() ? fs.parent(fs.parent(nvcc.full_path())) : ''
has_cuda = nvcc.found()
foreach part : ['include/cuda_runtime_api.h', 'include/cublasLt.h', 'include/cufftXt.h', 'include/cusolverDn.h',
                'lib64/libcudart.so.13', 'nvvm/libdevice/libdevice.10.bc']
  has_cuda = has_cuda and get_option('cuda').require(fs.exists(cuda_root / part),
    error_message: cuda_root / part + ' is missing').allowed()
endforeach
summary('CUDA', has_cuda ? cuda_root : 'left out')
cuda_headers = disabler()
cudart = disabler()
has_cudnn = false
has_nccl = false
if has_cuda
  add_project_arguments('-DTD_HAS_CUDA', language: 'c')
  cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_root / 'include'])
  # These two are no part of the toolkit.
  has_nccl = cc.has_header('nccl.h', dependencies: cuda_headers)
  summary('NCCL', has_nccl ? 'loaded on first use' : 'left out')
  has_cudnn = cc.has_header('cudnn.h', dependencies: cuda_headers)
  summary('cuDNN', has_cudnn ? 'loaded on first use' : 'left out')
  add_project_arguments(has_cudnn ? '-DTD_HAS_CUDNN' : [], language: 'c')
  # Shared, and found by RUNPATH, which LD_LIBRARY_PATH overrides.
  cudart = declare_dependency(link_args: ['-Wl,--enable-new-dtags'],
    dependencies: [cuda_headers, cc.find_library('cudart', dirs: cuda_root / 'lib64', static: false)])
endif

subdir('proto')
subdir('core')
if has_server
  subdir('compiler')
  subdir('devices')
  subdir('server')
endif
subdir('client')
if not is_wheel
  subdir('packaging')
endif
if has_tests
  subdir('examples')
  subdir('benchmarks')
  subdir('tests')
endif
