// The int8 refiner's products. Their twin is models/moge/sparse.py.
//
// out[v, o] = scale[o] · Σ over taps t and channels c of weights[o, t, c] · packed[neighbours[v, t], c] + bias[o]
//
// With one tap, a row is its own neighbour. A group makes a tile of 128 rows by 32 outputs, from chunks of 32 channels
// that it stages in shared memory. `affine` holds the scales, then the biases.

#include "common.slang"

static const uint TILE_ROWS = 128, TILE_OUTPUTS = 32, TILE_WORDS = 8;
static const uint STORE = 0, ADD = 1, ACTIVATE_AND_PACK = 2;

struct Multiply { uint slot; uint taps; uint words; uint outputs; uint ending; float nextStep; }

// A thread's share of a tile: it stages word `lane` of four rows and of one output's weights, and finishes 4 by 4 sums.
struct Share {
    uint lane, line, firstRow, firstOutput, rows;

    __init(uint3 group, uint thread, uint rowCount) {
        lane = thread % TILE_WORDS;
        line = thread / TILE_WORDS;
        firstRow = group.x * TILE_ROWS + 4 * line;
        firstOutput = group.y * TILE_OUTPUTS;
        rows = rowCount;
    }

    // Zero for a missing neighbour, and past the end.
    uint rowWord(Multiply p, StructuredBuffer<uint> packed, StructuredBuffer<int> neighbours, uint i, uint chunk) {
        uint row = firstRow + i, along = chunk + lane;
        if (row >= rows || along >= p.taps * p.words) return 0;
        int source = int(row);
        if (p.taps > 1) source = neighbours[row * p.taps + along / p.words];
        if (source < 0) return 0;
        return packed[uint(source) * p.words + along % p.words];
    }

    uint weightWord(Multiply p, StructuredBuffer<uint> weights, uint chunk) {
        uint output = firstOutput + line, along = chunk + lane, length = p.taps * p.words;
        if (output >= p.outputs || along >= length) return 0;
        return weights[output * length + along];
    }

    void finish(Multiply p, StructuredBuffer<float4> affine, RWStructuredBuffer<uint> result, uint i, float4 sums) {
        uint row = firstRow + i, quad = firstOutput / 4 + lane, quads = p.outputs / 4, place = row * quads + quad;
        if (row >= rows || quad >= quads) return;
        float4 value = sums * affine[quad] + affine[quads + quad];
        if (p.ending == ACTIVATE_AND_PACK) {
            result[place] = pack(silu(value), p.nextStep);
            return;
        }
        for (uint j = 0; j < 4; j++)
            result[4 * place + j] = asuint(p.ending == ADD ? value[j] + asfloat(result[4 * place + j]) : value[j]);
    }
}

groupshared uint rowTile[TILE_ROWS * TILE_WORDS];
groupshared uint weightTile[TILE_OUTPUTS * TILE_WORDS];

// For any GPU, in packed integers.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void multiply(uniform Multiply p, uniform StructuredBuffer<uint> counts, uniform StructuredBuffer<uint> packed,
              uniform StructuredBuffer<int> neighbours, uniform StructuredBuffer<uint> weights,
              uniform StructuredBuffer<float4> affine, uniform RWStructuredBuffer<uint> result,
              uint3 group: SV_GroupID, uint thread: SV_GroupIndex) {
    uint rows = counts[p.slot];
    if (group.x * TILE_ROWS >= rows) return;
    Share own = Share(group, thread, rows);
    int4 sums[4] = { int4(0), int4(0), int4(0), int4(0) };
    for (uint chunk = 0; chunk < p.taps * p.words; chunk += TILE_WORDS) {
        [unroll] for (uint i = 0; i < 4; i++)
            rowTile[(4 * own.line + i) * TILE_WORDS + own.lane] = own.rowWord(p, packed, neighbours, i, chunk);
        weightTile[thread] = own.weightWord(p, weights, chunk);
        GroupMemoryBarrierWithGroupSync();
        for (uint k = 0; k < TILE_WORDS; k++)
            [unroll] for (uint i = 0; i < 4; i++)
                [unroll] for (uint j = 0; j < 4; j++)
                    sums[i][j] = dot4add_i8packed(rowTile[(4 * own.line + i) * TILE_WORDS + k],
                                                  weightTile[(4 * own.lane + j) * TILE_WORDS + k], sums[i][j]);
        GroupMemoryBarrierWithGroupSync();
    }
    for (uint i = 0; i < 4; i++) own.finish(p, affine, result, i, float4(sums[i]));
}

using namespace linalg;

static const uint SIDE = 8, SIMD_THREADS = 32, CHANNELS = 4 * TILE_WORDS;
static const uint DOWN = TILE_ROWS / (THREADS / SIMD_THREADS) / SIDE, ACROSS = TILE_OUTPUTS / SIDE;  // matrices of a SIMD group
typealias Rows = CoopMat<float, MemoryScope.Subgroup, SIDE, SIDE, CoopMatMatrixUse.MatrixA>;
typealias Weights = CoopMat<float, MemoryScope.Subgroup, SIDE, SIDE, CoopMatMatrixUse.MatrixB>;
typealias Sums = CoopMat<float, MemoryScope.Subgroup, SIDE, SIDE, CoopMatMatrixUse.MatrixAccumulator>;

groupshared float rowLevels[TILE_ROWS * CHANNELS];  // at the end, the tile's sums, which have the same shape
groupshared float weightLevels[TILE_OUTPUTS * CHANNELS];

float level(uint word, uint channel) { return float(int(word << (24 - 8 * channel)) >> 24); }

// For Apple's GPUs from the A14 and M1, which have no packed integer product but multiply 8×8 float matrices across a
// SIMD group. Float sums of whole numbers are exact up to 2^24, and beyond that still far finer than the next int8 step.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void multiplyMatrices(uniform Multiply p, uniform StructuredBuffer<uint> counts, uniform StructuredBuffer<uint> packed,
                      uniform StructuredBuffer<int> neighbours, uniform StructuredBuffer<uint> weights,
                      uniform StructuredBuffer<float4> affine, uniform RWStructuredBuffer<uint> result,
                      uint3 group: SV_GroupID, uint thread: SV_GroupIndex) {
    uint rows = counts[p.slot];
    if (group.x * TILE_ROWS >= rows) return;
    Share own = Share(group, thread, rows);
    uint corner = thread / SIMD_THREADS * DOWN * SIDE * CHANNELS;  // a SIMD group multiplies the 16 rows that it stages
    uint ownLevels = 4 * own.line * CHANNELS + 4 * own.lane;
    Sums sums[DOWN * ACROSS];
    [ForceUnroll] for (uint m = 0; m < DOWN * ACROSS; m++) sums[m] = Sums(0);

    for (uint chunk = 0; chunk < p.taps * p.words; chunk += TILE_WORDS) {
        uint staged = 0, weight = own.weightWord(p, weights, chunk);
        for (uint i = 0; i < 4; i++) {
            uint word = own.rowWord(p, packed, neighbours, i, chunk);
            for (uint c = 0; c < 4; c++) rowLevels[ownLevels + i * CHANNELS + c] = level(word, c);
            staged |= word;
        }
        for (uint c = 0; c < 4; c++) weightLevels[4 * thread + c] = level(weight, c);
        GroupMemoryBarrierWithGroupSync();
        if (WaveActiveAnyTrue(staged != 0)) {  // on a smooth surface, neighbouring voxels lack the same taps
            for (uint k = 0; k < CHANNELS; k += SIDE) {
                Rows left[DOWN];
                [ForceUnroll] for (uint y = 0; y < DOWN; y++)
                    left[y] = Rows.Load<CoopMatMatrixLayout.RowMajor>(rowLevels, corner + y * SIDE * CHANNELS + k, CHANNELS);
                [ForceUnroll] for (uint x = 0; x < ACROSS; x++) {
                    Weights right = Weights.Load<CoopMatMatrixLayout.ColumnMajor>(weightLevels, x * SIDE * CHANNELS + k, CHANNELS);
                    [ForceUnroll] for (uint y = 0; y < DOWN; y++)
                        sums[y * ACROSS + x] = coopMatMulAdd<float, false>(left[y], right, sums[y * ACROSS + x]);
                }
            }
        }
        GroupMemoryBarrierWithGroupSync();
    }

    [ForceUnroll] for (uint m = 0; m < DOWN * ACROSS; m++)
        sums[m].Store<CoopMatMatrixLayout.RowMajor>(rowLevels, corner + (m / ACROSS * CHANNELS + m % ACROSS) * SIDE, CHANNELS);
    GroupMemoryBarrierWithGroupSync();
    for (uint i = 0; i < 4; i++) {
        uint first = ownLevels + i * CHANNELS;
        own.finish(p, affine, result, i, float4(rowLevels[first], rowLevels[first + 1], rowLevels[first + 2], rowLevels[first + 3]));
    }
}
