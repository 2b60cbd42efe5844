// The int8 refiner's layers. Their twins are models/moge/sparse.py and refiner.py.
//
// A residual block is three dispatches: `quantise` normalises, activates and packs; one `multiply` convolves, activates
// and packs again; the other convolves and adds to the skip. The products are in product.slang.

#include "common.slang"

struct Embed { uint height; uint width; uint sensorHeight; uint sensorWidth; uint channels; float weightFloor; }

// A thread for each pixel. `weights` holds, for each channel, the factors of the point and the sensor, then the bias.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void embed(uniform Embed p, uniform StructuredBuffer<float> points, uniform StructuredBuffer<float> sensor,
           uniform StructuredBuffer<float> confidence, uniform StructuredBuffer<float> fit,
           uniform StructuredBuffer<float> weights, uniform RWStructuredBuffer<float> x, uint3 id: SV_DispatchThreadID) {
    uint pixel = id.x, pixels = p.height * p.width;
    if (pixel >= pixels) return;
    uint cell = sensorCell(pixel, p.height, p.width, p.sensorHeight, p.sensorWidth);
    float relative = (sensor[cell] - fit[FIT_SHIFT]) / max(fit[FIT_SCALE], 1e-6), logDepth = points[2 * pixels + pixel];
    float weight = sensor[cell] > 0 && relative > 1e-4 ? lerp(p.weightFloor, 1.0, saturate(confidence[cell] / 2)) : 0;
    float missed = weight * (log(max(relative, 1e-4)) - logDepth);
    float inputs[6] = { points[pixel], points[pixels + pixel], logDepth, missed, weight, 1 };
    for (uint channel = 0; channel < p.channels; channel++) {
        float sum = 0;
        for (uint i = 0; i < 6; i++) sum += weights[6 * channel + i] * inputs[i];
        x[pixel * p.channels + channel] = sum;
    }
}

struct Quantise {
    uint slot;  // in `counts`, of the number of rows
    uint words; uint rowStride; uint channelStride;  // of the input
    uint firstWord; uint outputWords;  // so that two inputs can lie side by side
    uint normalise; float step;
}

// A thread for each row. `norm` holds the layer norm's factors, then its biases.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void quantise(uniform Quantise p, uniform StructuredBuffer<uint> counts, uniform StructuredBuffer<float> x,
              uniform StructuredBuffer<float4> norm, uniform RWStructuredBuffer<uint> packed, uint3 id: SV_DispatchThreadID) {
    uint row = id.x, first = row * p.rowStride, channels = 4 * p.words;
    if (row >= counts[p.slot]) return;
    float mean = 0, variance = 0;
    if (p.normalise != 0) {
        for (uint c = 0; c < channels; c++) mean += x[first + c];
        mean /= float(channels);
        for (uint c = 0; c < channels; c++) variance += (x[first + c] - mean) * (x[first + c] - mean);
    }
    float scale = 1 / sqrt(variance / float(channels) + 1e-6);
    for (uint word = 0; word < p.words; word++) {
        float4 value;
        for (uint i = 0; i < 4; i++) value[i] = x[first + (4 * word + i) * p.channelStride];
        if (p.normalise != 0) value = silu((value - mean) * scale * norm[word] + norm[p.words + word]);
        packed[row * p.outputWords + p.firstWord + word] = pack(value, p.step);
    }
}

struct Pool { uint slot; uint width; uint words; float step; }  // of the coarser level

// A thread for each coarser voxel: the mean of its children, packed for the next layer.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void pool(uniform Pool p, uniform StructuredBuffer<uint> counts, uniform StructuredBuffer<uint> pixels,
          uniform StructuredBuffer<uint> fineStarts, uniform StructuredBuffer<uint> parents,
          uniform StructuredBuffer<float4> x, uniform RWStructuredBuffer<uint> packed, uint3 id: SV_DispatchThreadID) {
    uint voxel = id.x, children[8], count = 0;
    if (voxel >= counts[p.slot]) return;
    for (uint down = 0; down < 2; down++) {  // two columns side by side are one run of voxels
        uint column = (2 * (pixels[voxel] / p.width) + down) * 2 * p.width + 2 * (pixels[voxel] % p.width);
        for (uint child = fineStarts[column]; child < fineStarts[column + 2]; child++)
            if (parents[child] == voxel && count < 8) children[count++] = child;
    }
    for (uint word = 0; word < p.words; word++) {
        float4 total = 0;
        for (uint i = 0; i < count; i++) total += x[children[i] * p.words + word];
        packed[voxel * p.words + word] = pack(total / float(max(count, 1)), p.step);
    }
}

struct Gather { uint slot; uint words; uint add; }

// A thread for each row, which takes or adds the source's row `indices[row]`. With the parents, that is unpooling.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void gatherRows(uniform Gather p, uniform StructuredBuffer<uint> counts, uniform StructuredBuffer<uint> indices,
                uniform StructuredBuffer<float4> source, uniform RWStructuredBuffer<float4> x, uint3 id: SV_DispatchThreadID) {
    uint row = id.x;
    if (row >= counts[p.slot]) return;
    for (uint word = 0; word < p.words; word++) {
        float4 value = source[indices[row] * p.words + word];
        x[row * p.words + word] = p.add != 0 ? value + x[row * p.words + word] : value;
    }
}

struct Readout { uint pixels; uint channels; }

// A thread for each pixel: adds the step's correction to its log depth. `weights` ends with the bias.
[shader("compute")] [numthreads(THREADS, 1, 1)]
void readOut(uniform Readout p, uniform StructuredBuffer<float> x, uniform StructuredBuffer<float> weights,
             uniform RWStructuredBuffer<float> points, uint3 id: SV_DispatchThreadID) {
    if (id.x >= p.pixels) return;
    float change = weights[p.channels];
    for (uint c = 0; c < p.channels; c++) change += weights[c] * x[id.x * p.channels + c];
    points[2 * p.pixels + id.x] += change;
}
