# A library of its own, so that the rest of worker/ does not need gRPC.
worker_control_lib = static_library('worker_control',
  files(
    'channel.cc',
    'client.cc',
    'endpoint.cc',
    'event_file.cc',
    'heartbeat.cc',
    'host_limits.cc',
    'launcher.cc',
    'link.cc',
    'metrics_log.cc',
    'outcome.cc',
    'policy.cc',
    'process.cc',
    'signals.cc',
    'supervised_trainer.cc',
    'supervisor.cc',
    'trainer_process.cc',
  ),
  dependencies: [worker_dep, control_proto_dep, json_dep],
  override_options: control_build_options)
worker_control_dep = declare_dependency(link_with: worker_control_lib,
  dependencies: [worker_dep, control_proto_dep])
