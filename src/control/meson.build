control_lib = static_library(
  'ringlet_control',
  'link_broker.cpp',
  'status_server.cpp',
  'control.cpp',
  'exchange.cpp',
  'inquiry.cpp',
  'launcher.cpp',
  'meeting.cpp',
  'mesh.cpp',
  'offers.cpp',
  'recorder.cpp',
  'regroup.cpp',
  'rendezvous.cpp',
  'roster.cpp',
  'split.cpp',
  'connection_broker.cpp',
  dependencies: [transports_dep, topology_dep],
  kwargs: layer,
)
control_dep = declare_dependency(
  link_with: control_lib,
  dependencies: [transports_dep, topology_dep],
)
