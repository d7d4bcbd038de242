demo = [tensord, tensorctl] + (has_cuda ? [tensord_cuda] : [])
foreach name : ['hello', 'replicas', 'stream']
  example = executable(name, name + '.c', dependencies: [libtensord, threads])
  demo += example
  test(name, example, suite: 'examples', env: {'TENSORD_SERVER': 'private'}, depends: tensord, timeout: 120)
endforeach
alias_target('demo', demo)
