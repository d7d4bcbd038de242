# The package is laid out in this folder of the build too, so PYTHONPATH can name it.
subdir('jax_plugins')
subdir('tensord')
if not is_wheel
  subdir('tensord.dist-info')
endif
