command_paths = [
  '-DPROGRAM_FOLDERS="@0@:@1@"'.format(fs.parent(tensorctl.full_path()), fs.parent(tensord.full_path())),
  '-DMANUALS="@0@"'.format(fs.parent(manuals[0].full_path())),
  '-DSOURCE="@0@"'.format(meson.project_source_root())]
command_harness = static_library('command_harness', 'harness.c', c_args: command_paths,
  dependencies: fixture.partial_dependency(includes: true, compile_args: true))

foreach name : ['errors', 'explain', 'files', 'help', 'out_folder', 'progress', 'run', 'sharing']
  test('tensorctl_' + name, executable(name + '_test', name + '_test.c', c_args: command_paths,
      link_with: command_harness, dependencies: [fixture, jansson]),
    suite: 'client', env: test_environment, depends: [tensord, tensorctl, manuals], timeout: 600)
endforeach
