// The refiner's voxel structure, column by column. Its twin is models/moge/voxels.py.
//
// A level is `starts` (each column's first voxel, then the total), `bins` and `pixels`. Columns are in pixel order and
// their bins rise, so pooling merges four short lists and a neighbour is found by a short search.

#include "common.slang"

static const int MAX_BINS = 32768;
static const int NONE = 0x7fffffff;

groupshared int partial[THREADS];

int binOf(float logDepth, float binsPerUnit) {
    return abs(logDepth) < 1e4 ? int(roundEven(logDepth * binsPerUnit)) : 0;
}

struct Lift { uint pixels; float binsPerUnit; }

// One group. Bins start at 0, which decides which of them are pooled together.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void lowestBin(uniform Lift p, uniform StructuredBuffer<float> points, uniform RWStructuredBuffer<int> lowest,
               uint thread: SV_GroupIndex) {
    int low = NONE;
    for (uint i = thread; i < p.pixels; i += THREADS)
        low = min(low, binOf(points[2 * p.pixels + i], p.binsPerUnit));
    partial[thread] = low;
    GroupMemoryBarrierWithGroupSync();
    if (thread != 0) return;
    for (uint i = 1; i < THREADS; i++) low = min(low, partial[i]);
    lowest[0] = low;
}

// A thread for each pixel, which becomes one voxel.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void lift(uniform Lift p, uniform StructuredBuffer<float> points, uniform StructuredBuffer<int> lowest,
          uniform RWStructuredBuffer<uint> starts, uniform RWStructuredBuffer<int> bins,
          uniform RWStructuredBuffer<uint> pixels, uniform RWStructuredBuffer<uint> counts, uint3 id: SV_DispatchThreadID) {
    uint pixel = id.x;
    if (pixel >= p.pixels) return;
    bins[pixel] = min(binOf(points[2 * p.pixels + pixel], p.binsPerUnit) - lowest[0], MAX_BINS);
    pixels[pixel] = pixel;
    starts[pixel + 1] = pixel + 1;
    if (pixel == 0) { starts[0] = 0; counts[OVERFLOWED + 1] = p.pixels; }
}

struct Merge { uint height; uint width; uint write; }  // of the coarser level

// A thread for each coarser column. The first pass leaves its size in `starts`; after `scan`, the second fills it.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void merge(uniform Merge p, uniform StructuredBuffer<uint> fineStarts, uniform StructuredBuffer<int> fineBins,
           uniform RWStructuredBuffer<uint> starts, uniform RWStructuredBuffer<int> bins,
           uniform RWStructuredBuffer<uint> pixels, uniform RWStructuredBuffer<uint> parents, uint3 id: SV_DispatchThreadID) {
    uint column = id.x, next[4], end[4], size = 0;
    if (column >= p.height * p.width) return;
    for (uint child = 0; child < 4; child++) {
        uint fine = (2 * (column / p.width) + child / 2) * 2 * p.width + 2 * (column % p.width) + child % 2;
        next[child] = fineStarts[fine];
        end[child] = fineStarts[fine + 1];
    }
    for (;; size++) {
        int bin = NONE;
        for (uint child = 0; child < 4; child++)
            if (next[child] < end[child]) bin = min(bin, fineBins[next[child]] >> 1);
        if (bin == NONE) break;
        uint voxel = 0;  // stays so, and in bounds, after an overflow
        if (p.write != 0 && starts[column] + size < starts[column + 1]) {
            voxel = starts[column] + size;
            bins[voxel] = bin;
            pixels[voxel] = column;
        }
        for (uint child = 0; child < 4; child++)
            for (; next[child] < end[child] && fineBins[next[child]] >> 1 == bin; next[child]++)
                if (p.write != 0) parents[next[child]] = voxel;
    }
    if (p.write == 0) starts[column] = size;
}

struct Scan { uint columns; uint capacity; uint level; }

// One group. Turns the columns' sizes into their starts.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void scan(uniform Scan p, uniform RWStructuredBuffer<uint> starts, uniform RWStructuredBuffer<uint> counts,
          uint thread: SV_GroupIndex) {
    uint run = (p.columns + THREADS - 1) / THREADS, first = thread * run, last = min(first + run, p.columns), total = 0;
    for (uint i = first; i < last; i++) total += starts[i];
    partial[thread] = int(total);
    GroupMemoryBarrierWithGroupSync();
    total = 0;
    for (uint i = 0; i < thread; i++) total += uint(partial[i]);
    for (uint i = first; i < last; i++) {
        uint size = starts[i];
        starts[i] = min(total, p.capacity);
        total += size;
    }
    if (thread != THREADS - 1) return;
    starts[p.columns] = min(total, p.capacity);
    counts[OVERFLOWED + 1 + p.level] = min(total, p.capacity);
    if (total > p.capacity) counts[OVERFLOWED] = 1;
}

struct Level { uint height; uint width; }

// A thread for each voxel: its 27 neighbours in the order row, column, bin, and -1 where there is none.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void findNeighbours(uniform Level p, uniform StructuredBuffer<uint> starts, uniform StructuredBuffer<int> bins,
                    uniform StructuredBuffer<uint> pixels, uniform RWStructuredBuffer<int> neighbours,
                    uint3 id: SV_DispatchThreadID) {
    uint voxel = id.x;
    if (voxel >= starts[p.height * p.width]) return;
    for (uint tap = 0; tap < 27; tap++) neighbours[27 * voxel + tap] = -1;
    for (uint side = 0; side < 9; side++) {
        uint row = pixels[voxel] / p.width + side / 3 - 1, column = pixels[voxel] % p.width + side % 3 - 1;
        if (row >= p.height || column >= p.width) continue;  // -1 has wrapped round
        for (uint other = starts[row * p.width + column]; other < starts[row * p.width + column + 1]; other++) {
            int step = bins[other] - bins[voxel];
            if (step > 1) break;
            if (step >= -1) neighbours[27 * voxel + 3 * side + uint(step + 1)] = int(other);
        }
    }
}
