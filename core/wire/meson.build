core_sources += files('address.c', 'frame.c', 'listener_check.c', 'mailbox.c', 'proof.c', 'ring.c', 'sealed.c', 'tls.c')
