/* A stand-in libnvidia-ml.so.1, written to NVML's interface and its documented errors.
 *
 * It reports what the file named by NVML_STAND_IN (default /run/nvml-stand-in) says, one record to a line:
 *
 *   driver ERROR LOADS              ERROR is what every call returns, or 0; a new LOADS ends all initialisations
 *   gpu UUID MINOR ERROR HANGS GPM OLD BUSY LATEST MIB QUIRKS     QUIRKS is a sum of the bits below
 *   mig UUID INSTANCE PROFILE START BUSY MIB        of the GPU above
 *   process PID BUSY MIB MPS                        of the GPU above
 *
 * BUSY fills the sample buffer, and LATEST is what the last sample period alone would show.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum { ABSURD_SAMPLES = 1, NO_SAMPLES = 2, BLACKWELL = 4, MISTYPED_TEMPERATURE = 8, WIDE_RECORDS = 16, NO_MEMORY_TOTAL = 32,
       UNPRIVILEGED = 64, NO_PROCESS_MEMORY = 128 };
enum { OK = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7,
       DRIVER_NOT_LOADED = 9, FUNCTION_NOT_FOUND = 13, VERSION_MISMATCH = 25 };
enum { MAX_GPUS = 16, MAX_MIGS = 7, MAX_PROCESSES = 8, BUFFER = 100, SAMPLE_MICROS = 166667 };
#define MIB (1024ULL * 1024)

typedef unsigned int uint;
typedef unsigned long long ull;
typedef struct { char uuid[96]; uint instance, profile, start, busy, mib; } Mig;
typedef struct { uint pid, busy, mib, mps; } Process;
typedef struct {
    char uuid[96];
    uint minor, error, hangs, gpm, old, busy, latest, mib, quirks, mig_count, process_count;
    Mig migs[MAX_MIGS];
    Process processes[MAX_PROCESSES];
} Gpu;

static _Thread_local struct { struct stat file; uint error, loads, count; Gpu gpus[MAX_GPUS]; } state;
static _Atomic int initialisations;
static _Atomic uint initialised_load;

static ull micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

static int load(void) {
    const char *path = getenv("NVML_STAND_IN") ? getenv("NVML_STAND_IN") : "/run/nvml-stand-in";
    struct stat now;
    if (stat(path, &now)) return DRIVER_NOT_LOADED;
    if (now.st_ino == state.file.st_ino && !memcmp(&now.st_mtim, &state.file.st_mtim, sizeof now.st_mtim))
        return state.error;
    FILE *file = fopen(path, "r");
    if (!file) return DRIVER_NOT_LOADED;
    state.file = now;
    state.count = 0;
    char line[256];
    for (Gpu *gpu = NULL; fgets(line, sizeof line, file);) {
        Gpu g = {0};
        Mig m;
        Process p;
        sscanf(line, "driver %u %u", &state.error, &state.loads);
        if (state.count < MAX_GPUS && sscanf(line, "gpu %95s %u %u %u %u %u %u %u %u %u", g.uuid, &g.minor, &g.error,
                                             &g.hangs, &g.gpm, &g.old, &g.busy, &g.latest, &g.mib, &g.quirks) >= 9)
            *(gpu = &state.gpus[state.count++]) = g;
        if (gpu && gpu->mig_count < MAX_MIGS &&
            sscanf(line, "mig %95s %u %u %u %u %u", m.uuid, &m.instance, &m.profile, &m.start, &m.busy, &m.mib) == 6)
            gpu->migs[gpu->mig_count++] = m;
        if (gpu && gpu->process_count < MAX_PROCESSES &&
            sscanf(line, "process %u %u %u %u", &p.pid, &p.busy, &p.mib, &p.mps) == 4)
            gpu->processes[gpu->process_count++] = p;
    }
    fclose(file);
    return state.error;
}

static int driver(void) {
    int error = load();
    return error ? error : initialisations > 0 && initialised_load == state.loads ? OK : UNINITIALIZED;
}

/* A handle is a GPU's index and a GPU instance's id, each plus one. That of an instance that is gone is invalid. */
typedef uintptr_t Handle;
static Handle handle(uint index, const Mig *mig) { return (index + 1) << 8 | (mig ? mig->instance + 1 : 0); }

static int resolve(Handle device, Gpu **gpu, Mig **mig) {
    for (;; nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL)) {
        int error = driver();
        if (error) return error;
        if ((device >> 8) - 1 >= state.count) return INVALID_ARGUMENT;
        *gpu = &state.gpus[(device >> 8) - 1];
        if (!(*gpu)->hangs) break;
    }
    *mig = NULL;
    for (uint i = 0; i < (*gpu)->mig_count; i++)
        if ((*gpu)->migs[i].instance + 1 == (device & 255)) *mig = &(*gpu)->migs[i];
    return (*gpu)->error ? (int)(*gpu)->error : (device & 255) && !*mig ? INVALID_ARGUMENT : OK;
}

#define CHECK(call) do { int error = (call); if (error) return error; } while (0)
#define DEVICE Gpu *gpu; Mig *mig; CHECK(resolve(device, &gpu, &mig))
#define WHOLE DEVICE; if (mig) return INVALID_ARGUMENT
#define NO_MIG DEVICE; if (gpu->mig_count) return NOT_SUPPORTED
#define GIVE(pointer, value) return *(pointer) = (value), OK

static int text(char *into, uint size, const char *value) {
    return strlen(value) < size ? (strcpy(into, value), OK) : INSUFFICIENT_SIZE;
}

int nvmlInit_v2(void) {
    CHECK(load());
    if (initialisations++ == 0) initialised_load = state.loads;
    return OK;
}
int nvmlInitWithFlags(uint flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return initialisations > 0 ? (initialisations--, OK) : UNINITIALIZED; }
int nvmlSystemGetDriverVersion(char *into, uint size) { CHECK(driver()); return text(into, size, "580.82.07"); }
int nvmlDeviceGetCount_v2(uint *count) { CHECK(driver()); GIVE(count, state.count); }
int nvmlDeviceGetHandleByIndex_v2(uint index, Handle *out) { Handle device = handle(index, NULL); DEVICE; GIVE(out, device); }
int nvmlDeviceGetUUID(Handle device, char *into, uint size) { DEVICE; return text(into, size, mig ? mig->uuid : gpu->uuid); }
int nvmlDeviceGetName(Handle device, char *into, uint size) {
    DEVICE;
    return text(into, size, mig ? "Stand-in GPU MIG 1g.10gb" : "Stand-in GPU");
}
int nvmlDeviceGetMinorNumber(Handle device, uint *minor) { WHOLE; GIVE(minor, gpu->minor); }

typedef struct { char legacy[16]; uint domain, bus, device, id, subsystem; char bus_id[32]; } PciInfo;
int nvmlDeviceGetPciInfo_v3(Handle device, PciInfo *pci) {
    WHOLE;
    *pci = (PciInfo){.bus = gpu->minor};
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", gpu->minor);
    return OK;
}

int nvmlDeviceGetPowerUsage(Handle device, uint *milliwatts) { WHOLE; GIVE(milliwatts, 60500 + 3000 * gpu->busy); }
int nvmlDeviceGetTotalEnergyConsumption(Handle device, ull *millijoules) { WHOLE; GIVE(millijoules, micros() / 1000); }
int nvmlDeviceGetTemperature(Handle device, uint sensor, uint *degrees) { WHOLE; GIVE(degrees, 41); }
int nvmlDeviceGetClockInfo(Handle device, uint clock, uint *megahertz) { WHOLE; GIVE(megahertz, clock == 2 ? 2619 : 1980); }

typedef union { double real; uint narrow; ull wide; } Value;
typedef struct { uint id, scope; long long time, latency; uint type, error; Value value; } FieldValue;
int nvmlDeviceGetFieldValues(Handle device, int count, FieldValue *fields) {
    WHOLE;
    for (FieldValue *field = fields; field < fields + count; field++) {
        field->error = field->id == 82 && !gpu->old ? OK : NOT_SUPPORTED;
        field->type = gpu->quirks & MISTYPED_TEMPERATURE ? 0 : 1;
        field->value.narrow = 52;
    }
    return OK;
}

/* Version 1 counts the driver's own 500 MiB as used. */
typedef struct { ull total, free, used; } Memory;
typedef struct { uint version; ull total, reserved, free, used; } MemoryV2;
int nvmlDeviceGetMemoryInfo(Handle device, Memory *memory) {
    DEVICE;
    if (gpu->quirks & NO_MEMORY_TOTAL) return NOT_SUPPORTED;
    ull used = ((mig ? mig->mib : gpu->mib) + 500) * MIB;
    GIVE(memory, ((Memory){80000 * MIB, 80000 * MIB - used, used}));
}
int nvmlDeviceGetMemoryInfo_v2(Handle device, MemoryV2 *memory) {
    DEVICE;
    if (gpu->old) return FUNCTION_NOT_FOUND;
    if (gpu->quirks & NO_MEMORY_TOTAL) return NOT_SUPPORTED;
    if (memory->version != (sizeof *memory | 2 << 24)) return VERSION_MISMATCH;
    ull used = (mig ? mig->mib : gpu->mib) * MIB;
    GIVE(memory, ((MemoryV2){memory->version, 80000 * MIB, 500 * MIB, 79500 * MIB - used, used}));
}

typedef struct { uint gpu, memory; } Utilization;
int nvmlDeviceGetUtilizationRates(Handle device, Utilization *rates) {
    NO_MIG;
    GIVE(rates, ((Utilization){gpu->latest, gpu->latest / 2}));
}
int nvmlDeviceGetEncoderUtilization(Handle device, uint *busy, uint *period) { NO_MIG; *period = SAMPLE_MICROS; GIVE(busy, 3); }
int nvmlDeviceGetDecoderUtilization(Handle device, uint *busy, uint *period) { NO_MIG; *period = SAMPLE_MICROS; GIVE(busy, 4); }

/* The buffer holds 100 samples, six to a second. */
typedef struct { ull time; Value value; } Sample;
int nvmlDeviceGetSamples(Handle device, uint kind, ull since, uint *type, uint *count, Sample *samples) {
    NO_MIG;
    if (gpu->old || kind < 1 || kind > 4) return NOT_SUPPORTED;
    *type = 1;
    if (!samples) GIVE(count, BUFFER);
    uint busy[] = {0, gpu->busy, gpu->busy / 2, 3, 4}, found = 0;
    ull newest = micros() / SAMPLE_MICROS;
    for (ull tick = newest - BUFFER + 1; tick <= newest && found < *count; tick++)
        if (tick * SAMPLE_MICROS > since) samples[found++] = (Sample){tick * SAMPLE_MICROS, {.narrow = busy[kind]}};
    *count = found;
    return found ? OK : NOT_FOUND;
}

typedef struct { uint pid; ull bytes; uint gpu_instance, compute_instance; } ProcessInfo;
static int processes(Handle device, uint mps, uint *count, ProcessInfo *into) {
    DEVICE;
    uint room = into ? *count : 0;
    *count = 0;
    size_t size = gpu->quirks & WIDE_RECORDS ? 32 : 24;
    for (Process *p = gpu->processes; p < gpu->processes + gpu->process_count; p++) {
        struct { ProcessInfo info; ull protected_bytes; } record =
            {{p->pid, gpu->quirks & NO_PROCESS_MEMORY ? 0 : p->mib * MIB, ~0u, ~0u}, 0};
        if (p->mps == mps && (*count)++ < room) memcpy((char *)into + (*count - 1) * size, &record, size);
    }
    return *count > room ? INSUFFICIENT_SIZE : OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Handle device, uint *count, ProcessInfo *into) { return processes(device, 0, count, into); }
int nvmlDeviceGetMPSComputeRunningProcesses_v3(Handle device, uint *count, ProcessInfo *into) { return processes(device, 1, count, into); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle device, uint *count, ProcessInfo *into) { DEVICE; GIVE(count, 0); }

/* Idle processes and MPS clients have no sample. */
typedef struct { uint pid; ull time; uint sm, memory, encoder, decoder; } ProcessSample;
static int has_sample(const Gpu *gpu, const Process *p) { return p->busy && !p->mps && !(gpu->quirks & NO_SAMPLES); }
static uint sm(const Gpu *gpu, const Process *p) { return gpu->quirks & ABSURD_SAMPLES ? 32767 : p->busy; }
int nvmlDeviceGetProcessUtilization(Handle device, ProcessSample *into, uint *count, ull since) {
    NO_MIG;
    if (gpu->quirks & BLACKWELL) return NOT_SUPPORTED;
    uint room = into ? *count : 0;
    *count = 0;
    for (Process *p = gpu->processes; p < gpu->processes + gpu->process_count; p++)
        if (has_sample(gpu, p) && (*count)++ < room) into[*count - 1] = (ProcessSample){p->pid, micros(), sm(gpu, p), p->busy / 2, 0, 0};
    return !*count ? NOT_FOUND : *count > room ? INSUFFICIENT_SIZE : OK;
}
typedef struct { ull time; uint pid, sm, memory, encoder, decoder, jpeg, flow; } NewerSample;
typedef struct { uint version, count; ull since; NewerSample *into; } NewerSamples;
int nvmlDeviceGetProcessesUtilizationInfo(Handle device, NewerSamples *it) {
    NO_MIG;
    if (it->version != (sizeof *it | 1 << 24)) return VERSION_MISMATCH;
    uint room = it->into ? it->count : 0;
    it->count = 0;
    for (Process *p = gpu->processes; p < gpu->processes + gpu->process_count; p++)
        if (has_sample(gpu, p) && it->count++ < room) it->into[it->count - 1] = (NewerSample){micros(), p->pid, sm(gpu, p), p->busy / 2};
    return !it->count ? NOT_FOUND : it->count > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlDeviceGetMigMode(Handle device, uint *current, uint *pending) {
    WHOLE;
    if (gpu->old) return NOT_SUPPORTED;
    GIVE(current, *pending = gpu->mig_count > 0);
}
int nvmlDeviceGetMaxMigDeviceCount(Handle device, uint *count) { WHOLE; GIVE(count, MAX_MIGS); }
/* The last slots are filled first, so that a caller has to step over empty ones. */
int nvmlDeviceGetMigDeviceHandleByIndex(Handle device, uint slot, Handle *out) {
    WHOLE;
    if (slot >= MAX_MIGS) return INVALID_ARGUMENT;
    if (MAX_MIGS - 1 - slot >= gpu->mig_count) return NOT_FOUND;
    GIVE(out, handle(gpu - state.gpus, &gpu->migs[MAX_MIGS - 1 - slot]));
}
int nvmlDeviceGetGpuInstanceId(Handle device, uint *id) { DEVICE; if (!mig) return NOT_SUPPORTED; GIVE(id, mig->instance); }
int nvmlDeviceGetComputeInstanceId(Handle device, uint *id) { DEVICE; if (!mig) return NOT_SUPPORTED; GIVE(id, 0); }
int nvmlDeviceGetGpuInstanceById(Handle device, uint id, Handle *out) {
    device |= id + 1;
    DEVICE;
    if (gpu->quirks & UNPRIVILEGED) return NO_PERMISSION;
    GIVE(out, device);
}
typedef struct { Handle device; uint id, profile, start, size; } InstanceInfo;
int nvmlGpuInstanceGetInfo(Handle device, InstanceInfo *info) {
    DEVICE;
    GIVE(info, ((InstanceInfo){device & ~255ul, mig->instance, mig->profile, mig->start, 1}));
}

typedef struct { uint version, supported; } GpmSupport;
typedef struct { ull time; uint busy; } GpmSample;
typedef struct { uint id, error; double value; const char *names[3]; } GpmMetric;
typedef struct { uint version, count; GpmSample *older, *newer; GpmMetric metrics[477]; } GpmRequest;
int nvmlGpmQueryDeviceSupport(Handle device, GpmSupport *support) { WHOLE; GIVE(&support->supported, gpu->gpm); }
int nvmlGpmSampleAlloc(GpmSample **sample) { GIVE(sample, calloc(1, sizeof **sample)); }
int nvmlGpmSampleFree(GpmSample *sample) { return free(sample), OK; }
int nvmlGpmSampleGet(Handle device, GpmSample *sample) {
    DEVICE;
    if (!gpu->gpm) return NOT_SUPPORTED;
    GIVE(sample, ((GpmSample){micros(), mig ? mig->busy : gpu->busy}));
}
int nvmlGpmMigSampleGet(Handle device, uint id, GpmSample *sample) { return nvmlGpmSampleGet(device | (id + 1), sample); }
/* Percent, and MiB/s for PCIe. It clears all slots that the newest header has, as a driver might. */
int nvmlGpmMetricsGet(GpmRequest *request) {
    if (request->version != 1) return VERSION_MISMATCH;
    if (request->newer->time <= request->older->time + 100000) return INVALID_ARGUMENT;
    memset(request->metrics + request->count, 0, sizeof request->metrics - request->count * sizeof(GpmMetric));
    const double factors[22] = {[1] = 1, [2] = 0.9, [3] = 0.5, [5] = 0.25, [10] = 0.2, [20] = 2, [21] = 3};
    for (GpmMetric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        metric->error = metric->id < 22 && factors[metric->id] ? OK : NOT_SUPPORTED;
        metric->value = metric->error ? 0 : factors[metric->id] * request->newer->busy;
    }
    return OK;
}
