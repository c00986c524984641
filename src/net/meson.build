net_lib = static_library(
  'ringlet_net',
  'address.cpp',
  'connection.cpp',
  'acceptor.cpp',
  'dial.cpp',
  'interfaces.cpp',
  'mender.cpp',
  'message_stream.cpp',
  'reactor.cpp',
  'secret.cpp',
  'send_queue.cpp',
  'socket.cpp',
  'stream.cpp',
  'tcp_state.cpp',
  'tls.cpp',
  dependencies: [base_dep, sodium_dep],
  kwargs: layer,
)
net_dep = declare_dependency(
  link_with: net_lib,
  dependencies: [base_dep, sodium_dep],
)

openssl_dep = dependency('openssl', version: '>=3.0', include_type: 'system', required: get_option('tls'))
if openssl_dep.found()
  modules += {
    'tls': static_library('ringlet_tls', 'openssl.cpp', dependencies: [base_dep, openssl_dep], kwargs: layer),
  }
endif
