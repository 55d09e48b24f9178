# Many small jobs, as cheaply as possible: Spot instances of several types, in several zones.
Region: eu-west-1
Image:
  Os: alinux2023
HeadNode:
  InstanceType: m6i.2xlarge
  Networking:
    SubnetId: subnet-0123456789abcdef0
  Ssh:
    KeyName: my-key
    AllowedIps: 203.0.113.0/24
Scheduling:
  Scheduler: slurm
  # Start with whatever instances there are, rather than wait for all that were asked for.
  ScalingStrategy: best-effort
  SlurmSettings:
    CustomSlurmSettings:
      - MaxArraySize: 10001
  SlurmQueues:
    - Name: spot
      CapacityType: SPOT
      AllocationStrategy: price-capacity-optimized
      # These two keys are Muster's own; `muster check --portable` points them out.
      FallbackToOnDemand: true
      ScaledownIdletime: 2
      Networking:
        SubnetIds:
          - subnet-0123456789abcdef1
          - subnet-0123456789abcdef2
      ComputeResources:
        - Name: c16
          Instances:
            - InstanceType: c6i.4xlarge
            - InstanceType: c6a.4xlarge
            - InstanceType: c5.4xlarge
          MaxCount: 500
Tags:
  - Key: project
    Value: screening
