compiler_sources += files('chunk.c', 'loop.c', 'stream.c')
