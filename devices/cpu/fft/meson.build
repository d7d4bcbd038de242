device_sources += files('fft.c', 'tables.c')
foreach bytes, flags : vector_widths
  foreach bits : ['32', '64']
    vector_libraries += static_library('fft_f@0@_@1@'.format(bits, bytes), 'kernels.c', dependencies: core,
      c_args: flags + ['-ffp-contract=fast', '-DREAL_BITS=' + bits, '-DTD_LEVEL=' + bytes])
  endforeach
endforeach
