foreach bytes, flags : vector_widths
  vector_libraries += static_library('attention_' + bytes, 'tiles.c', dependencies: core,
    c_args: flags + ['-ffp-contract=fast', '-DREAL_BITS=32', '-DTD_LEVEL=' + bytes])
endforeach
