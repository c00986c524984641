net_lib = static_library(
  'ringlet_net',
  'address.cpp',
  'connection.cpp',
  'acceptor.cpp',
  'interfaces.cpp',
  'reactor.cpp',
  'secret.cpp',
  'socket.cpp',
  dependencies: [base_dep, sodium_dep],
  kwargs: layer,
)
net_dep = declare_dependency(
  link_with: net_lib,
  dependencies: [base_dep, sodium_dep],
)
