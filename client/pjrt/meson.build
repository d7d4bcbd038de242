pjrt_sources = files('adoption.c', 'api.c', 'assignment.c', 'buffer.c', 'callbacks.c', 'client.c', 'compile.c', 'connect.c', 'cross_host.c',
  'device.c',
  'error.c', 'event.c', 'executable.c', 'execute.c', 'extensions.c', 'interrupt.c', 'job.c', 'outcome.c',
  'package.c', 'program_text.c', 'stopping.c', 'stream.c', 'transfer.c', 'types.c', 'usage.c', 'visible.c')
