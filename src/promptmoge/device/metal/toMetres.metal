// Generated from kernels/fit.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
struct Map_0
{
    uint pixels_0;
};

struct EntryPointParams_0
{
    Map_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    float device* entryPointParams_points_0;
    float device* entryPointParams_mask_0;
    float device* entryPointParams_fit_0;
    float device* entryPointParams_depth_0;
};

[[kernel]] void toMetres(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_points_1 [[buffer(1)]], float device* entryPointParams_mask_1 [[buffer(2)]], float device* entryPointParams_fit_1 [[buffer(3)]], float device* entryPointParams_depth_1 [[buffer(4)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_points_0 = entryPointParams_points_1;
    (&kernelContext_0)->entryPointParams_mask_0 = entryPointParams_mask_1;
    (&kernelContext_0)->entryPointParams_fit_0 = entryPointParams_fit_1;
    (&kernelContext_0)->entryPointParams_depth_0 = entryPointParams_depth_1;
    uint _S1 = id_0.x;
    if(_S1 >= (entryPointParams_1->p_0.pixels_0))
    {
        return;
    }
    float device* _S2 = (&kernelContext_0)->entryPointParams_depth_0+_S1;
    float _S3;
    if((&kernelContext_0)->entryPointParams_mask_0[_S1] > 0.0)
    {
        _S3 = max((&kernelContext_0)->entryPointParams_fit_0[0U] * exp((&kernelContext_0)->entryPointParams_points_0[2U * entryPointParams_1->p_0.pixels_0 + _S1]) + (&kernelContext_0)->entryPointParams_fit_0[1U], 0.0);
    }
    else
    {
        _S3 = 0.0;
    }
    *_S2 = _S3;
    return;
}

