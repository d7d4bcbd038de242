if has_server
  configure_file(input: 'tensord.service.in', output: 'tensord.service',
    configuration: {'BINDIR': get_option('prefix') / get_option('bindir')}, install_dir: 'lib/systemd/system')
  install_data('tensord.conf', install_dir: 'lib/sysusers.d')
  # Not in /etc, where the next install would overwrite the operator's changes.
  install_data('limits.conf', install_dir: get_option('datadir') / 'tensord')
endif

data_dir = get_option('datadir')
programs = has_server ? {'tensord': tensord, 'tensorctl': tensorctl} : {'tensorctl': tensorctl}
manuals = []
foreach name, program : programs
  manuals += custom_target(name + '.1', input: 'man' / name + '.h2m', output: name + '.1',
    command: [help2man, '--no-info', '--help-option=help all', '--source=tensord ' + meson.project_version(),
      '--include', '@INPUT@', '--output', '@OUTPUT@', program],
    install: true, install_dir: get_option('mandir') / 'man1')
  # bash and fish load the file that has the command's name.
  install_data('completion/tensord.bash', rename: name, install_dir: data_dir / 'bash-completion/completions')
  install_data('completion/tensord.fish', rename: name + '.fish', install_dir: data_dir / 'fish/vendor_completions.d')
endforeach
install_data('completion/tensord.zsh', rename: '_tensord', install_dir: data_dir / 'zsh/site-functions')
