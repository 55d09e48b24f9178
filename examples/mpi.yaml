# Tightly coupled MPI: nodes side by side, joined by EFA, with a Lustre file system on /fsx.
# In the sandbox it runs as it is. For AWS, put in subnets and a key pair of your own.
Region: us-east-2
Image:
  Os: alinux2023
HeadNode:
  InstanceType: m6a.xlarge
  Networking:
    SubnetId: subnet-0123456789abcdef0
  Ssh:
    KeyName: my-key
    AllowedIps: 203.0.113.0/24
Scheduling:
  Scheduler: slurm
  # A job gets all of its nodes or none, so no node is paid for while the job waits for the rest.
  ScalingStrategy: all-or-nothing
  SlurmQueues:
    - Name: mpi
      # A neighbour on one node slows every rank of the job.
      JobExclusiveAllocation: true
      Networking:
        # One subnet, since EFA does not cross zones. It needs a NAT gateway or VPC endpoints: a node with EFA has
        # several network interfaces, and so gets no public address.
        SubnetIds:
          - subnet-0123456789abcdef1
        PlacementGroup:
          Enabled: true
      ComputeResources:
        - Name: hpc6a
          InstanceType: hpc6a.48xlarge
          MaxCount: 16
          Efa:
            Enabled: true
SharedStorage:
  # It is made in the first queue's subnet, beside the nodes that use it.
  - Name: work
    StorageType: FsxLustre
    MountDir: /fsx
    FsxLustreSettings:
      # Replicated storage, at 250 MB a second for each TiB. SCRATCH_2 is not replicated.
      DeploymentType: PERSISTENT_2
      PerUnitStorageThroughput: 250
      StorageCapacity: 2400
      DataCompressionType: LZ4
      # With Retain, the file system and its bill outlive `muster down`.
      DeletionPolicy: Delete
