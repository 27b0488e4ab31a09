self-hosted-runner:
  labels: [gpu]
config-variables: [LOCKSTEP_GPU_RUNNER]
