// What the kernels share. Every kernel runs in groups of THREADS, and takes its numbers first and then its buffers.

static const uint THREADS = 256;

// Half to even, as PyTorch rounds. Metal's round() goes away from zero.
float roundEven(float x) {
    float up = floor(x + 0.5);
    return up - x == 0.5 && (int(up) & 1) != 0 ? up - 1 : up;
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
