// Generated from kernels/fit.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
uint nearestCell_0(uint index_0, uint count_0, uint sourceCount_0)
{
    return min(uint(floor(float(index_0) * (float(sourceCount_0) / float(count_0)))), sourceCount_0 - 1U);
}

uint sensorCell_0(uint pixel_0, uint height_0, uint width_0, uint sensorHeight_0, uint sensorWidth_0)
{
    uint _S1 = pixel_0 / width_0;
    uint _S2 = nearestCell_0(_S1, height_0, sensorHeight_0) * sensorWidth_0;
    uint _S3 = pixel_0 % width_0;
    return _S2 + nearestCell_0(_S3, width_0, sensorWidth_0);
}

struct Grids_0
{
    uint height_1;
    uint width_1;
    uint sensorHeight_1;
    uint sensorWidth_1;
};

struct EntryPointParams_0
{
    Grids_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    float device* entryPointParams_points_0;
    float device* entryPointParams_sensor_0;
    float device* entryPointParams_confidence_0;
    packed_float2 device* entryPointParams_pairs_0;
};

[[kernel]] void pairOnMap(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_points_1 [[buffer(1)]], float device* entryPointParams_sensor_1 [[buffer(2)]], float device* entryPointParams_confidence_1 [[buffer(3)]], packed_float2 device* entryPointParams_pairs_1 [[buffer(4)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_points_0 = entryPointParams_points_1;
    (&kernelContext_0)->entryPointParams_sensor_0 = entryPointParams_sensor_1;
    (&kernelContext_0)->entryPointParams_confidence_0 = entryPointParams_confidence_1;
    (&kernelContext_0)->entryPointParams_pairs_0 = entryPointParams_pairs_1;
    uint _S4 = id_0.x;
    if(_S4 >= (entryPointParams_1->p_0.height_1 * entryPointParams_1->p_0.width_1))
    {
        return;
    }
    uint cell_0 = sensorCell_0(_S4, entryPointParams_1->p_0.height_1, entryPointParams_1->p_0.width_1, entryPointParams_1->p_0.sensorHeight_1, entryPointParams_1->p_0.sensorWidth_1);
    packed_float2 device* _S5 = (&kernelContext_0)->entryPointParams_pairs_0+_S4;
    float _S6 = exp((&kernelContext_0)->entryPointParams_points_0[2U * entryPointParams_1->p_0.height_1 * entryPointParams_1->p_0.width_1 + _S4]);
    float _S7;
    if((&kernelContext_0)->entryPointParams_confidence_0[cell_0] >= 2.0)
    {
        _S7 = (&kernelContext_0)->entryPointParams_sensor_0[cell_0];
    }
    else
    {
        _S7 = 0.0;
    }
    *_S5 = packed_float2(float2(_S6, _S7)) ;
    return;
}

