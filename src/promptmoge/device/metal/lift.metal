// Generated from kernels/voxels.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
float roundEven_0(float x_0)
{
    float up_0 = floor(x_0 + 0.5);
    bool _S1;
    if((up_0 - x_0) == 0.5)
    {
        _S1 = (int(up_0) & int(1)) != int(0);
    }
    else
    {
        _S1 = false;
    }
    float _S2;
    if(_S1)
    {
        _S2 = up_0 - 1.0;
    }
    else
    {
        _S2 = up_0;
    }
    return _S2;
}

int binOf_0(float logDepth_0, float binsPerUnit_0)
{
    int _S3;
    if((abs(logDepth_0)) < 10000.0)
    {
        _S3 = int(roundEven_0(logDepth_0 * binsPerUnit_0));
    }
    else
    {
        _S3 = int(0);
    }
    return _S3;
}

struct Lift_0
{
    uint pixels_0;
    float binsPerUnit_1;
};

struct EntryPointParams_0
{
    Lift_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    float device* entryPointParams_points_0;
    int device* entryPointParams_lowest_0;
    uint device* entryPointParams_starts_0;
    int device* entryPointParams_bins_0;
    uint device* entryPointParams_pixels_0;
    uint device* entryPointParams_counts_0;
};

[[kernel]] void lift(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_points_1 [[buffer(1)]], int device* entryPointParams_lowest_1 [[buffer(2)]], uint device* entryPointParams_starts_1 [[buffer(3)]], int device* entryPointParams_bins_1 [[buffer(4)]], uint device* entryPointParams_pixels_1 [[buffer(5)]], uint device* entryPointParams_counts_1 [[buffer(6)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_points_0 = entryPointParams_points_1;
    (&kernelContext_0)->entryPointParams_lowest_0 = entryPointParams_lowest_1;
    (&kernelContext_0)->entryPointParams_starts_0 = entryPointParams_starts_1;
    (&kernelContext_0)->entryPointParams_bins_0 = entryPointParams_bins_1;
    (&kernelContext_0)->entryPointParams_pixels_0 = entryPointParams_pixels_1;
    (&kernelContext_0)->entryPointParams_counts_0 = entryPointParams_counts_1;
    uint pixel_0 = id_0.x;
    if(pixel_0 >= (entryPointParams_1->p_0.pixels_0))
    {
        return;
    }
    *((&kernelContext_0)->entryPointParams_bins_0+pixel_0) = min(binOf_0((&kernelContext_0)->entryPointParams_points_0[2U * entryPointParams_1->p_0.pixels_0 + pixel_0], entryPointParams_1->p_0.binsPerUnit_1) - (&kernelContext_0)->entryPointParams_lowest_0[int(0)], int(32768));
    *((&kernelContext_0)->entryPointParams_pixels_0+pixel_0) = pixel_0;
    uint _S4 = pixel_0 + 1U;
    *((&kernelContext_0)->entryPointParams_starts_0+_S4) = _S4;
    if(pixel_0 == 0U)
    {
        *((&kernelContext_0)->entryPointParams_starts_0+int(0)) = 0U;
        *((&kernelContext_0)->entryPointParams_counts_0+1U) = entryPointParams_1->p_0.pixels_0;
    }
    return;
}

