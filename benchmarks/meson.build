rig = static_library('rig', 'busy.c', 'rig.c', dependencies: client, c_args: '-DTENSORD="@0@"'.format(tensord.full_path()))
foreach name : ['gangs', 'round_trips', 'sharing']
  executable(name, name + '.c', link_with: rig, dependencies: client)
endforeach
executable('stopping', 'stopping.c', '../tests/support/op_cases.c', link_with: rig, dependencies: client)
soak = executable('soak', 'soak.c', link_with: rig, dependencies: client)
