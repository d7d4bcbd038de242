device_sources += files('fft.c', 'tables.c')

fft_widths = {'16': []}
if host_machine.cpu_family() == 'x86_64'
  fft_widths += {'32': ['-mavx2', '-mfma'], '64': ['-mavx512f', '-mfma']}
endif
fft_kernels = []
foreach bytes, flags : fft_widths
  foreach bits : ['32', '64']
    fft_kernels += static_library('fft_f@0@_@1@'.format(bits, bytes), 'kernels.c', dependencies: core,
      c_args: flags + ['-ffp-contract=fast', '-DFFT_BITS=' + bits, '-DFFT_VECTOR_BYTES=' + bytes])
  endforeach
endforeach
