foreach bytes, flags : vector_widths
  vector_libraries += static_library('math_' + bytes, 'functions.c', dependencies: core,
    c_args: flags + ['-DMATH_VECTOR_BYTES=' + bytes])
endforeach
