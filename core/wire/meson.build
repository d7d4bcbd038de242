core_sources += files('address.c', 'frame.c', 'listener_check.c', 'proof.c', 'ring.c', 'tls.c')
