// The trimmed scale and shift. Its twins are fit.py and attach.py in models/attachment.
//
// `pairs` holds (z, d), with d = 0 where a pair is not usable. A trim needs the residual of a given rank. Positive
// floats sort as their bits do, so a histogram of the top 12 bits and one of the next 12 find it with no sort.

#include "common.slang"

static const uint MIN_PAIRS = 32, BINS = 4096;
static const uint THRESHOLD = 0, RANK = 1;  // places in `trim`: the residual's top bits so far, and the rank among those

struct Grids { uint height; uint width; uint sensorHeight; uint sensorWidth; }

// A thread for each pixel of the map, which takes its nearest reading: the refiner's own fit.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void pairOnMap(uniform Grids p, uniform StructuredBuffer<float> points, uniform StructuredBuffer<float> sensor,
               uniform StructuredBuffer<float> confidence, uniform RWStructuredBuffer<float2> pairs, uint3 id: SV_DispatchThreadID) {
    if (id.x >= p.height * p.width) return;
    uint cell = sensorCell(id.x, p.height, p.width, p.sensorHeight, p.sensorWidth);
    pairs[id.x] = float2(exp(points[2 * p.height * p.width + id.x]), confidence[cell] >= 2 ? sensor[cell] : 0);
}

// A thread for each of the sensor's cells, which averages the map over its area: the fit to metres.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void pairOnSensor(uniform Grids p, uniform StructuredBuffer<float> points, uniform StructuredBuffer<float> mask,
                  uniform StructuredBuffer<float> sensor, uniform StructuredBuffer<float> confidence,
                  uniform RWStructuredBuffer<float2> pairs, uint3 id: SV_DispatchThreadID) {
    if (id.x >= p.sensorHeight * p.sensorWidth) return;
    uint2 cell = uint2(id.x % p.sensorWidth, id.x / p.sensorWidth), size = uint2(p.width, p.height);
    uint2 cells = uint2(p.sensorWidth, p.sensorHeight), first = cell * size / cells, last = ((cell + 1) * size + cells - 1) / cells;
    float total = 0, visible = 0, area = float((last.x - first.x) * (last.y - first.y));
    for (uint y = first.y; y < last.y; y++)
        for (uint x = first.x; x < last.x; x++) {
            total += exp(points[(2 * p.height + y) * p.width + x]);
            visible += mask[y * p.width + x] > 0 ? 1 : 0;
        }
    pairs[id.x] = float2(total / area, confidence[id.x] >= 2 && visible / area > 0.99 ? sensor[id.x] : 0);
}

uint residualBits(float2 pair, StructuredBuffer<float> fit) {
    return asuint(abs(fit[FIT_SCALE] * pair.x + fit[FIT_SHIFT] - pair.y) / max(pair.y, 1e-3));
}

groupshared float sums[5 * THREADS];

// Round 0 only finds the means. Sums about those keep float32 accurate on a flat wall. Rounds from 2 on are trimmed.
struct Round { uint pairs; uint groups; uint round; }

// Each group leaves its share of Σ1, Σz, Σd, Σz² and Σzd in `moments`.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void sumMoments(uniform Round p, uniform StructuredBuffer<float2> pairs, uniform StructuredBuffer<float> fit,
                uniform StructuredBuffer<uint> trim, uniform RWStructuredBuffer<float> moments,
                uint3 group: SV_GroupID, uint thread: SV_GroupIndex) {
    float own[5] = { 0, 0, 0, 0, 0 };
    float2 centre = p.round == 0 ? float2(0) : float2(fit[FIT_MEAN_Z], fit[FIT_MEAN_D]);
    for (uint i = group.x * THREADS + thread; i < p.pairs; i += p.groups * THREADS) {
        if (!(pairs[i].y > 0) || (p.round >= 2 && residualBits(pairs[i], fit) >> 7 > trim[THRESHOLD])) continue;
        float2 v = pairs[i] - centre;
        own[0] += 1; own[1] += v.x; own[2] += v.y; own[3] += v.x * v.x; own[4] += v.x * v.y;
    }
    for (uint k = 0; k < 5; k++) sums[k * THREADS + thread] = own[k];
    GroupMemoryBarrierWithGroupSync();
    if (thread >= 5) return;
    float total = 0;
    for (uint i = 0; i < THREADS; i++) total += sums[thread * THREADS + i];
    moments[5 * group.x + thread] = total;
}

// One thread.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void solve(uniform Round p, uniform StructuredBuffer<float> moments, uniform RWStructuredBuffer<float> fit,
           uint thread: SV_GroupIndex) {
    if (thread != 0) return;
    float total[5] = { 0, 0, 0, 0, 0 };
    for (uint i = 0; i < 5 * p.groups; i++) total[i % 5] += moments[i];
    if (p.round == 0) { fit[FIT_USABLE] = total[0]; fit[FIT_MEAN_Z] = 0; fit[FIT_MEAN_D] = 0; }
    float count = max(total[0], 1), z = total[1] / count, d = total[2] / count, variance = total[3] - total[1] * z;
    float scale = count * variance > 1e-12 ? (total[4] - total[1] * d) / variance : 1;
    fit[FIT_MEAN_Z] += z;
    fit[FIT_MEAN_D] += d;
    bool enough = fit[FIT_USABLE] >= MIN_PAIRS;
    fit[FIT_SCALE] = enough ? scale : 1;
    fit[FIT_SHIFT] = enough ? fit[FIT_MEAN_D] - scale * fit[FIT_MEAN_Z] : 0;
}

groupshared Atomic<uint> local[BINS];

// Round 0 counts by the top 12 bits; round 1, within the bin that was picked, by the next 12.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void countResiduals(uniform Round p, uniform StructuredBuffer<float2> pairs, uniform StructuredBuffer<float> fit,
                    uniform StructuredBuffer<uint> trim, uniform RWStructuredBuffer<Atomic<uint>> histogram,
                    uint3 group: SV_GroupID, uint thread: SV_GroupIndex) {
    for (uint bin = thread; bin < BINS; bin += THREADS) local[bin].store(0);
    GroupMemoryBarrierWithGroupSync();
    for (uint i = group.x * THREADS + thread; i < p.pairs; i += p.groups * THREADS) {
        uint bits = residualBits(pairs[i], fit);
        if (pairs[i].y > 0 && (p.round == 0 || bits >> 19 == trim[THRESHOLD]))
            local[(bits >> (p.round == 0 ? 19 : 7)) % BINS].add(1);
    }
    GroupMemoryBarrierWithGroupSync();
    for (uint bin = thread; bin < BINS; bin += THREADS) {
        uint count = local[bin].load();
        if (count != 0) histogram[bin].add(count);
    }
}

groupshared uint runs[THREADS];

// One group. Finds the bin that holds the wanted rank, and clears the histogram.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void pickBin(uniform Round p, uniform StructuredBuffer<float> fit, uniform RWStructuredBuffer<uint> histogram,
             uniform RWStructuredBuffer<uint> trim, uint thread: SV_GroupIndex) {
    uint run = BINS / THREADS, total = 0, below = 0;
    uint rank = p.round == 0 ? max(4 * uint(fit[FIT_USABLE]) / 5, MIN_PAIRS) : trim[RANK];
    uint above = p.round == 0 ? 0 : trim[THRESHOLD] * BINS;
    for (uint bin = thread * run; bin < (thread + 1) * run; bin++) total += histogram[bin];
    runs[thread] = total;
    AllMemoryBarrierWithGroupSync();  // every thread has read `trim` before one writes it
    for (uint i = 0; i < thread; i++) below += runs[i];
    for (uint bin = thread * run; bin < (thread + 1) * run; bin++) {
        if (below < rank && rank <= below + histogram[bin]) { trim[THRESHOLD] = above + bin; trim[RANK] = rank - below; }
        below += histogram[bin];
        histogram[bin] = 0;
    }
}

struct Map { uint pixels; }

// A thread for each pixel: metres, and 0 where the model sees no surface.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void toMetres(uniform Map p, uniform StructuredBuffer<float> points, uniform StructuredBuffer<float> mask,
              uniform StructuredBuffer<float> fit, uniform RWStructuredBuffer<float> depth, uint3 id: SV_DispatchThreadID) {
    if (id.x >= p.pixels) return;
    depth[id.x] = mask[id.x] > 0 ? max(fit[FIT_SCALE] * exp(points[2 * p.pixels + id.x]) + fit[FIT_SHIFT], 0) : 0;
}
