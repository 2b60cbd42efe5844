// What the kernels share. Every kernel runs in groups of THREADS, and takes its numbers first and then its buffers.

static const uint THREADS = 256;

// Half to even, as PyTorch rounds. Metal's round() goes away from zero.
float roundEven(float x) {
    float up = floor(x + 0.5);
    return up - x == 0.5 && (int(up) & 1) != 0 ? up - 1 : up;
}

float4 silu(float4 x) { return x / (1 + exp(min(-x, 80))); }

// Rows of int8 are packed four channels to a word.
uint pack(float4 x, float step) {
    uint word = 0;
    for (uint i = 0; i < 4; i++) word |= (uint(int(roundEven(clamp(x[i] / step, -127, 127)))) & 255) << (8 * i);
    return word;
}

// The source cell of PyTorch's nearest-neighbour resizing.
uint nearestCell(uint index, uint count, uint sourceCount) {
    return min(uint(floor(float(index) * (float(sourceCount) / float(count)))), sourceCount - 1);
}

uint sensorCell(uint pixel, uint height, uint width, uint sensorHeight, uint sensorWidth) {
    return nearestCell(pixel / width, height, sensorHeight) * sensorWidth + nearestCell(pixel % width, width, sensorWidth);
}

// Places in the buffer `fit`. Swift reads the first three.
static const uint FIT_SCALE = 0, FIT_SHIFT = 1, FIT_USABLE = 2, FIT_MEAN_Z = 3, FIT_MEAN_D = 4;
// The place in the buffer `counts` that is set when a level has more voxels than its buffers hold. Levels follow it.
static const uint OVERFLOWED = 0;
