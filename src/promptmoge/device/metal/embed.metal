// Generated from kernels/layers.slang.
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

struct Embed_0
{
    uint height_1;
    uint width_1;
    uint sensorHeight_1;
    uint sensorWidth_1;
    uint channels_0;
    float weightFloor_0;
};

struct EntryPointParams_0
{
    Embed_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    float device* entryPointParams_points_0;
    float device* entryPointParams_sensor_0;
    float device* entryPointParams_confidence_0;
    float device* entryPointParams_fit_0;
    float device* entryPointParams_weights_0;
    float device* entryPointParams_x_0;
};

[[kernel]] void embed(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_points_1 [[buffer(1)]], float device* entryPointParams_sensor_1 [[buffer(2)]], float device* entryPointParams_confidence_1 [[buffer(3)]], float device* entryPointParams_fit_1 [[buffer(4)]], float device* entryPointParams_weights_1 [[buffer(5)]], float device* entryPointParams_x_1 [[buffer(6)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_points_0 = entryPointParams_points_1;
    (&kernelContext_0)->entryPointParams_sensor_0 = entryPointParams_sensor_1;
    (&kernelContext_0)->entryPointParams_confidence_0 = entryPointParams_confidence_1;
    (&kernelContext_0)->entryPointParams_fit_0 = entryPointParams_fit_1;
    (&kernelContext_0)->entryPointParams_weights_0 = entryPointParams_weights_1;
    (&kernelContext_0)->entryPointParams_x_0 = entryPointParams_x_1;
    uint pixel_1 = id_0.x;
    uint pixels_0 = entryPointParams_1->p_0.height_1 * entryPointParams_1->p_0.width_1;
    if(pixel_1 >= pixels_0)
    {
        return;
    }
    uint cell_0 = sensorCell_0(pixel_1, entryPointParams_1->p_0.height_1, entryPointParams_1->p_0.width_1, entryPointParams_1->p_0.sensorHeight_1, entryPointParams_1->p_0.sensorWidth_1);
    float relative_0 = ((&kernelContext_0)->entryPointParams_sensor_0[cell_0] - (&kernelContext_0)->entryPointParams_fit_0[1U]) / max((&kernelContext_0)->entryPointParams_fit_0[0U], 9.99999997475242708e-07);
    float logDepth_0 = (&kernelContext_0)->entryPointParams_points_0[2U * pixels_0 + pixel_1];
    bool _S4;
    if((&kernelContext_0)->entryPointParams_sensor_0[cell_0] > 0.0)
    {
        _S4 = relative_0 > 0.00009999999747379;
    }
    else
    {
        _S4 = false;
    }
    float weight_0;
    if(_S4)
    {
        weight_0 = mix(entryPointParams_1->p_0.weightFloor_0, 1.0, saturate((&kernelContext_0)->entryPointParams_confidence_0[cell_0] / 2.0));
    }
    else
    {
        weight_0 = 0.0;
    }
    array<float, int(6)> _S5 = { (&kernelContext_0)->entryPointParams_points_0[pixel_1], (&kernelContext_0)->entryPointParams_points_0[pixels_0 + pixel_1], logDepth_0, weight_0 * (log(max(relative_0, 0.00009999999747379)) - logDepth_0), weight_0, 1.0 };
    uint channel_0 = 0U;
    for(;;)
    {
        if(channel_0 < (entryPointParams_1->p_0.channels_0))
        {
        }
        else
        {
            break;
        }
        uint i_0 = 0U;
        float sum_0 = 0.0;
        for(;;)
        {
            if(i_0 < 6U)
            {
            }
            else
            {
                break;
            }
            float sum_1 = sum_0 + (&kernelContext_0)->entryPointParams_weights_0[6U * channel_0 + i_0] * _S5[i_0];
            i_0 = i_0 + 1U;
            sum_0 = sum_1;
        }
        *((&kernelContext_0)->entryPointParams_x_0+(pixel_1 * entryPointParams_1->p_0.channels_0 + channel_0)) = sum_0;
        channel_0 = channel_0 + 1U;
    }
    return;
}

