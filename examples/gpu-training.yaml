# Training on several GPU nodes at once, with one small GPU node always on for trying things out.
Region: us-west-2
Image:
  Os: ubuntu2404
HeadNode:
  InstanceType: m6i.2xlarge
  Networking:
    SubnetId: subnet-0123456789abcdef0
  Ssh:
    KeyName: my-key
    AllowedIps: 203.0.113.0/24
  LocalStorage:
    RootVolume:
      Size: 200
Scheduling:
  Scheduler: slurm
  SlurmSettings:
    EnableMemoryBasedScheduling: true
  SlurmQueues:
    - Name: train
      # A job gets whole nodes, and only after its GPUs have passed a test.
      JobExclusiveAllocation: true
      HealthChecks:
        Gpu:
          Enabled: true
      Networking:
        # Nodes with several network cards get no public address, so this subnet needs a NAT gateway.
        SubnetIds:
          - subnet-0123456789abcdef1
        PlacementGroup:
          Enabled: true
      Iam:
        S3Access:
          - BucketName: my-training-data
          - BucketName: my-checkpoints
            EnableWriteAccess: true
      ComputeResources:
        - Name: h100
          InstanceType: p5.48xlarge
          MaxCount: 4
          Efa:
            Enabled: true
    - Name: try
      CustomSlurmSettings:
        MaxTime: 02:00:00
      Networking:
        SubnetIds:
          - subnet-0123456789abcdef1
      ComputeResources:
        - Name: l4
          InstanceType: g6.xlarge
          MinCount: 1
          MaxCount: 2
