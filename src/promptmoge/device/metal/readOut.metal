// Generated from kernels/layers.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
struct Readout_0
{
    uint pixels_0;
    uint channels_0;
};

struct EntryPointParams_0
{
    Readout_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    float device* entryPointParams_x_0;
    float device* entryPointParams_weights_0;
    float device* entryPointParams_points_0;
};

[[kernel]] void readOut(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_x_1 [[buffer(1)]], float device* entryPointParams_weights_1 [[buffer(2)]], float device* entryPointParams_points_1 [[buffer(3)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_x_0 = entryPointParams_x_1;
    (&kernelContext_0)->entryPointParams_weights_0 = entryPointParams_weights_1;
    (&kernelContext_0)->entryPointParams_points_0 = entryPointParams_points_1;
    uint _S1 = id_0.x;
    if(_S1 >= (entryPointParams_1->p_0.pixels_0))
    {
        return;
    }
    float _S2 = (&kernelContext_0)->entryPointParams_weights_0[entryPointParams_1->p_0.channels_0];
    uint c_0 = 0U;
    float change_0 = _S2;
    for(;;)
    {
        if(c_0 < (entryPointParams_1->p_0.channels_0))
        {
        }
        else
        {
            break;
        }
        float change_1 = change_0 + (&kernelContext_0)->entryPointParams_weights_0[c_0] * (&kernelContext_0)->entryPointParams_x_0[_S1 * entryPointParams_1->p_0.channels_0 + c_0];
        c_0 = c_0 + 1U;
        change_0 = change_1;
    }
    float device* _S3 = (&kernelContext_0)->entryPointParams_points_0+(2U * entryPointParams_1->p_0.pixels_0 + _S1);
    *_S3 = *_S3 + change_0;
    return;
}

