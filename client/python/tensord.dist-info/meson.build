# PyTorch finds its back ends by these files, which pip writes from pyproject.toml for an installed package.
configure_file(input: 'METADATA.in', output: 'METADATA', configuration: {'VERSION': meson.project_version()})
fs.copyfile('entry_points.txt')
