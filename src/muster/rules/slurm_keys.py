"""The keys of slurm.conf in Slurm 25.11, which the official image has, by kind of line and form of value."""

import re
from functools import cache

import msgspec


class Form(msgspec.Struct, frozen=True):
    """What Slurm's parser takes as a value, in either case."""

    pattern: str
    wanted: str
    words: tuple[str, ...] = ()
    most: int | None = None

    def fits(self, value: str) -> bool:
        return re.fullmatch(self.pattern, value, re.IGNORECASE | re.ASCII) is not None and (
            self.most is None or (number(value) or 0) <= self.most
        )


def number(value: str) -> int | None:
    """A whole number as Slurm reads it: 0x starts hexadecimal, 0 starts octal, and K is 1,024."""
    if not (match := re.fullmatch(r"\+?(0x[0-9a-f]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,20})(k?)", value.lower())):
        return None
    digits = match[1]
    return int(digits, 16 if "x" in digits else 8 if digits[0] == "0" else 10) * (1024 if match[2] else 1)


def minutes(value: str) -> float | None:
    """A time as Slurm reads it, unless it is unlimited or malformed."""
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?", value)):
        return None
    days, *parts = (int(part or 0) for part in match.groups())
    units = (60, 1, 1 / 60) if match[1] or match[4] else (1, 1 / 60, 0)
    return days * 1440 + sum(part * unit for part, unit in zip(parts, units, strict=True))


def _one_of(words: str) -> Form:
    return Form("|".join(words.split()), f"one of {', '.join(words.split())}", tuple(words.split()))


def _some_of(words: str) -> Form:
    word = f"({'|'.join(words.split())})"
    return Form(
        rf"{word}(,{word})*,?", f"some of {', '.join(words.split())}, with commas between", tuple(words.split())
    )


def _plugin(kind: str, names: str) -> Form:
    return _one_of(" ".join(f"{kind}/{name}" for name in names.split()))


_DIGITS = r"\+?(0x[0-9a-f]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,20})"
TEXT = Form("(?s).*", "text")
SHORT = Form(rf"{_DIGITS}|unlimited|infinite", "a whole number up to 65535, with no unit", most=2**16 - 1)
LONG = Form(rf"{_DIGITS}k?|unlimited|infinite", "a whole number, with no unit", most=2**32 - 1)
MEBIBYTES = Form(rf"{_DIGITS}k?|unlimited|infinite", "a whole number of MiB, with no unit", most=2**64 - 1)
HUGE = Form(rf"{_DIGITS}k?|unlimited|infinite", "a whole number", most=2**64 - 1)
SWITCH = Form("yes|no|true|false|up|down|1|0", "YES or NO", ("YES", "NO"))
TIME = Form(
    r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}|[0-9]+-|-1|unlimited|infinite",
    "minutes, hours:minutes:seconds, days-hours or UNLIMITED, such as 2-00:00:00",
)
_LOG_LEVEL = Form(
    "quiet|fatal|error|info|verbose|debug[2-5]?|[0-9]+",
    "one of quiet, fatal, error, info, verbose, debug and debug2 to debug5",
    ("quiet", "fatal", "error", "info", "verbose", "debug"),
)
_PREEMPT_MODE = _some_of("OFF CANCEL GANG REQUEUE SUSPEND WITHIN PRIORITY ON CLUSTER")
_SHARING = Form(
    r"no|exclusive|(yes|force)(:[0-9]+)?", "NO, EXCLUSIVE, YES or FORCE:count", ("NO", "EXCLUSIVE", "YES", "FORCE")
)
_MEMORY = "DefMemPerCPU DefMemPerGPU DefMemPerNode MaxMemPerCPU MaxMemPerNode"

_LINES: dict[str, dict[Form, str]] = {
    "": {
        TEXT: """
            AccountingStorageBackupHost AccountingStorageExternalHost AccountingStorageHost AccountingStorageParameters
            AccountingStoragePass AccountingStorageTRES AccountingStoreFlags AcctGatherEnergyType
            AcctGatherFilesystemType AcctGatherInfinibandType AcctGatherInterconnectType AcctGatherProfileType
            AuthAltParameters AuthAltTypes AuthInfo AuthType BackupAddr BackupController BcastExclude BcastParameters
            BurstBufferParameters BurstBufferType CertgenParameters CertgenType CertmgrParameters CertmgrType
            CliFilterParameters CliFilterPlugins ClusterName CommunicationParameters ControlAddr ControlMachine
            CpuFreqDef CpuFreqGovernors CredType CryptoType DataParserParameters DebugFlags DependencyParameters Epilog
            EpilogSlurmctld FederationParameters GpuFreqDef GresTypes HashPlugin HealthCheckNodeState HealthCheckProgram
            HttpParserType InteractiveStepOptions JobAcctGatherFrequency JobAcctGatherParams JobCompHost JobCompLoc
            JobCompParams JobCompPass JobCompPassScript JobCompUser JobContainerType JobSubmitPlugins LaunchParameters
            LaunchType Licenses LogTimeFormat MailDomain MailProg MCSParameters MCSPlugin MetricsType MpiDefault
            MpiParams NamespaceType NodeFeaturesPlugins PluginDir PlugStackConfig PreemptParameters PrEpParameters
            PrEpPlugins PriorityFlags PriorityParameters PrioritySiteFactorParameters PrioritySiteFactorPlugin
            PriorityWeightTRES PrivateData Prolog PrologSlurmctld PropagateResourceLimits PropagateResourceLimitsExcept
            RebootProgram ReconfigFlags RequeueExit RequeueExitHold ResumeFailProgram ResumeProgram ResvEpilog
            ResvProlog RoutePlugin SbcastParameters SchedulerParameters ScronParameters
            SlurmctldAddr SlurmctldHost SlurmctldLogFile SlurmctldParameters SlurmctldPidFile SlurmctldPort
            SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmdLogFile SlurmdParameters SlurmdPidFile SlurmdSpoolDir
            SlurmdUser SlurmSchedLogFile SlurmUser SrunEpilog SrunPortRange SrunProlog StateSaveLocation SuspendExcNodes
            SuspendExcParts SuspendExcStates SuspendProgram SuspendTime SwitchParameters SwitchType TaskEpilog
            TaskPlugin TaskPluginParam TaskProlog TLSParameters TLSType TmpFS TopologyParam TopologyPlugin
            UnkillableStepProgram UrlParserType X11Parameters
        """,
        SHORT: """
            AccountingStoragePort AcctGatherNodeFreq BatchStartTimeout CompleteWait EioTimeout EpilogTimeout
            FairShareDampeningFactor GroupUpdateForce GroupUpdateTime HealthCheckInterval InactiveLimit JobFileAppend
            JobRequeue KillOnBadExit KillWait MaxTasksPerNode MessageTimeout OverTimeLimit PrologEpilogTimeout
            PrologTimeout PropagatePrioProcess ResumeRate ResumeTimeout ResvOverRun ReturnToService SchedulerTimeSlice
            SlurmctldTimeout SlurmdTimeout SlurmSchedLogLevel SuspendRate SuspendTimeout TCPTimeout TreeWidth
            UnkillableStepTimeout VSizeFactor WaitTime
        """,
        LONG: """
            EpilogMsgTime FirstJobId JobCompPort KeepAliveTime MaxArraySize MaxBatchRequeue MaxDBDMsgs MaxJobCount
            MaxJobId MaxNodeCount MaxStepCount MinJobAge PriorityWeightAge PriorityWeightAssoc PriorityWeightFairshare
            PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS SlurmdPort
        """,
        MEBIBYTES: _MEMORY,
        HUGE: "DefCpuPerGPU",
        SWITCH: "AllowSpecResourcesUsage DisableRootJobs PriorityFavorSmall TrackWCKey UsePAM",
        TIME: "PreemptExemptTime PriorityCalcPeriod PriorityDecayHalfLife PriorityMaxAge",
        _LOG_LEVEL: "SlurmctldDebug SlurmctldSyslogDebug SlurmdDebug SlurmdSyslogDebug",
        _PREEMPT_MODE: "PreemptMode",
        _one_of("ALL ANY NO YES UP DOWN TRUE FALSE 0 1 2"): "EnforcePartLimits",
        _one_of("NONE NOW DAILY WEEKLY MONTHLY QUARTERLY YEARLY"): "PriorityUsageResetPeriod",
        _some_of("all associations limits nojobs nosteps qos safe wckeys none 0 1 2"): "AccountingStorageEnforce",
        _some_of("Alloc Contain DeferBatch NoHold ForceRequeueOnFail RunInJob Serial X11"): "PrologFlags",
        _plugin("accounting_storage", "slurmdbd none"): "AccountingStorageType",
        _plugin("jobacct_gather", "cgroup linux none"): "JobAcctGatherType",
        _plugin("jobcomp", "elasticsearch filetxt kafka lua mysql script none"): "JobCompType",
        _plugin("preempt", "partition_prio qos none"): "PreemptType",
        _plugin("priority", "basic multifactor"): "PriorityType",
        _plugin("proctrack", "cgroup linuxproc pgid"): "ProctrackType",
        _plugin("sched", "backfill builtin"): "SchedulerType",
        _some_of(
            "CR_CPU CR_CPU_Memory CR_Core CR_Core_Memory CR_Socket CR_Socket_Memory CR_Memory CR_LLN CR_Pack_Nodes "
            "CR_CORE_DEFAULT_DIST_BLOCK CR_ONE_TASK_PER_CORE ENFORCE_BINDING_GRES LL_SHARED_GRES "
            "MULTIPLE_SHARING_GRES_PJ ONE_TASK_PER_SHARING_GRES"
        ): "SelectTypeParameters",
        _plugin("select", "cons_tres linear"): "SelectType",
    },
    "NodeName": {
        TEXT: """
            NodeName BcastAddr CPUSpecList CpuBind Feature Features Gres GresConf NodeAddr NodeHostname Parameters Port
            Reason State Topology TRESWeights
        """,
        SHORT: """
            Boards CoreSpecCount CoresPerSocket CPUs Procs RestrictedCoresPerGPU Sockets SocketsPerBoard ThreadsPerCore
        """,
        LONG: "TmpDisk Weight",
        MEBIBYTES: "MemSpecLimit RealMemory",
    },
    "PartitionName": {
        TEXT: """
            PartitionName AllocNodes AllowAccounts AllowGroups AllowQos Alternate CpuBind DenyAccounts DenyQos Nodes
            OverTimeLimit QOS SuspendTime Topology TRESBillingWeights
        """,
        SHORT: "Priority PriorityJobFactor PriorityTier ResumeTimeout SuspendTimeout",
        LONG: "GraceTime MaxCPUsPerNode MaxCPUsPerSocket MaxNodes MinNodes",
        MEBIBYTES: _MEMORY,
        HUGE: "DefCpuPerGPU",
        SWITCH: "Default DisableRootJobs ExclusiveUser ExclusiveTopo Hidden LLN PowerDownOnIdle RootOnly ReqResv",
        TIME: "DefaultTime MaxTime",
        _PREEMPT_MODE: "PreemptMode",
        _SHARING: "OverSubscribe Shared",
        _one_of("UP DOWN DRAIN INACTIVE"): "State",
        _one_of("CR_Core CR_Core_Memory CR_Socket CR_Socket_Memory"): "SelectTypeParameters",
    },
    "NodeSet": {TEXT: "NodeSet Feature Nodes"},
    "DownNodes": {TEXT: "DownNodes Reason State"},
}
LINE_KINDS = tuple(kind for kind in _LINES if kind)
"""Keys that start a line with keys of its own. Any other line is of the kind ""."""

REMOVED = {
    "AccountingStoreJobComment": "use AccountingStoreFlags: job_comment",
    "FastSchedule": "remove it",
    "SallocDefaultCommand": "use InteractiveStepOptions",
}
"""Keys that the parser knows only to refuse."""

DEFUNCT = """
    AccountingStorageUser CoreSpecPlugin ExtSensorsFreq ExtSensorsType GetEnvTimeout JobCredentialPrivateKey
    JobCredentialPublicCertificate PowerParameters PowerPlugin
"""
"""Keys that the parser logs an error for, and passes over."""

OTHER_FILES = {
    "cgroup.conf": """
        AllowedRAMSpace AllowedSwapSpace CgroupAutomount CgroupMountpoint CgroupPlugin CgroupSlice ConstrainCores
        ConstrainDevices ConstrainRAMSpace ConstrainSwapSpace EnableControllers EnableExtraControllers IgnoreSystemd
        IgnoreSystemdOnFailure MaxRAMPercent MaxSwapPercent MemorySwappiness MinRAMSpace SignalChildrenProcesses
        SystemdTimeout
    """,
    "gres.conf": "AutoDetect Cores Count File Flags Links MultipleFiles",
    "slurmdbd.conf": """
        AllowNoDefAcct AllResourcesAbsolute ArchiveDir ArchiveEvents ArchiveJobs ArchiveResvs ArchiveScript ArchiveSteps
        ArchiveSuspend ArchiveTXN ArchiveUsage CommitDelay DbdAddr DbdBackupHost DbdHost DbdPort DebugLevel
        DebugLevelSyslog DefaultQOS DisableCoordDBD MaxPurgeLimit MaxQueryTimeRange PurgeEventAfter PurgeJobAfter
        PurgeResvAfter PurgeStepAfter PurgeSuspendAfter PurgeTXNAfter PurgeUsageAfter StorageBackupHost StorageHost
        StorageLoc StorageParameters StoragePass StoragePort StorageType StorageUser TrackSlurmctldDown
    """,
    "topology.conf": "BlockName BlockSizes LinkSpeed Switches SwitchName",
    "job_container.conf": "AutoBasePath BasePath CloneNSEpilog CloneNSScript Dirs EntireStepInNS InitScript",
    "acct_gather.conf": """
        EnergyIPMIFrequency InfinibandOFEDPort ProfileHDF5Default ProfileHDF5Dir ProfileInfluxDBDatabase
        ProfileInfluxDBDefault ProfileInfluxDBHost ProfileInfluxDBPass ProfileInfluxDBRTPolicy ProfileInfluxDBUser
        SysfsInterfaces
    """,
    "mpi.conf": "PMIxCollFence PMIxDebug PMIxDirectConn PMIxDirectConnEarly PMIxDirectConnUCX PMIxEnv PMIxTimeout",
    "oci.conf": "ContainerPath CreateEnvFile RunTimeCreate RunTimeDelete RunTimeKill RunTimeQuery RunTimeRun",
}


@cache
def keys_on(line: str) -> dict[str, tuple[str, Form]]:
    """The keys of a kind of line, by their names in lower case: each with its usual spelling and its form."""
    return {key.lower(): (key, form) for form, keys in _LINES[line].items() for key in keys.split()}
