// Generated from kernels/voxels.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
struct Merge_0
{
    uint height_0;
    uint width_0;
    uint write_0;
};

struct EntryPointParams_0
{
    Merge_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    uint device* entryPointParams_fineStarts_0;
    int device* entryPointParams_fineBins_0;
    uint device* entryPointParams_starts_0;
    int device* entryPointParams_bins_0;
    uint device* entryPointParams_pixels_0;
    uint device* entryPointParams_parents_0;
};

[[kernel]] void merge(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_fineStarts_1 [[buffer(1)]], int device* entryPointParams_fineBins_1 [[buffer(2)]], uint device* entryPointParams_starts_1 [[buffer(3)]], int device* entryPointParams_bins_1 [[buffer(4)]], uint device* entryPointParams_pixels_1 [[buffer(5)]], uint device* entryPointParams_parents_1 [[buffer(6)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_fineStarts_0 = entryPointParams_fineStarts_1;
    (&kernelContext_0)->entryPointParams_fineBins_0 = entryPointParams_fineBins_1;
    (&kernelContext_0)->entryPointParams_starts_0 = entryPointParams_starts_1;
    (&kernelContext_0)->entryPointParams_bins_0 = entryPointParams_bins_1;
    (&kernelContext_0)->entryPointParams_pixels_0 = entryPointParams_pixels_1;
    (&kernelContext_0)->entryPointParams_parents_0 = entryPointParams_parents_1;
    uint column_0 = id_0.x;
    thread array<uint, int(4)> next_0;
    thread array<uint, int(4)> end_0;
    if(column_0 >= (entryPointParams_1->p_0.height_0 * entryPointParams_1->p_0.width_0))
    {
        return;
    }
    uint child_0 = 0U;
    for(;;)
    {
        if(child_0 < 4U)
        {
        }
        else
        {
            break;
        }
        uint _S1 = column_0 / entryPointParams_1->p_0.width_0;
        uint _S2 = (2U * _S1 + child_0 / 2U) * 2U * entryPointParams_1->p_0.width_0;
        uint _S3 = column_0 % entryPointParams_1->p_0.width_0;
        uint fine_0 = _S2 + 2U * _S3 + child_0 % 2U;
        next_0[child_0] = (&kernelContext_0)->entryPointParams_fineStarts_0[fine_0];
        end_0[child_0] = (&kernelContext_0)->entryPointParams_fineStarts_0[fine_0 + 1U];
        child_0 = child_0 + 1U;
    }
    uint size_0 = 0U;
    for(;;)
    {
        int bin_0 = int(2147483647);
        child_0 = 0U;
        for(;;)
        {
            if(child_0 < 4U)
            {
            }
            else
            {
                break;
            }
            if((next_0[child_0]) < end_0[child_0])
            {
                bin_0 = min(bin_0, (&kernelContext_0)->entryPointParams_fineBins_0[next_0[child_0]] >> 1U);
            }
            child_0 = child_0 + 1U;
        }
        if(bin_0 == int(2147483647))
        {
            break;
        }
        bool _S4;
        if((entryPointParams_1->p_0.write_0) != 0U)
        {
            _S4 = (*((&kernelContext_0)->entryPointParams_starts_0+column_0) + size_0) < (*((&kernelContext_0)->entryPointParams_starts_0+(column_0 + 1U)));
        }
        else
        {
            _S4 = false;
        }
        uint voxel_0;
        if(_S4)
        {
            uint voxel_1 = *((&kernelContext_0)->entryPointParams_starts_0+column_0) + size_0;
            *((&kernelContext_0)->entryPointParams_bins_0+voxel_1) = bin_0;
            *((&kernelContext_0)->entryPointParams_pixels_0+voxel_1) = column_0;
            voxel_0 = voxel_1;
        }
        else
        {
            voxel_0 = 0U;
        }
        uint child_1 = 0U;
        for(;;)
        {
            if(child_1 < 4U)
            {
            }
            else
            {
                break;
            }
            for(;;)
            {
                bool _S5;
                if((next_0[child_1]) < end_0[child_1])
                {
                    _S5 = ((&kernelContext_0)->entryPointParams_fineBins_0[next_0[child_1]] >> 1U) == bin_0;
                }
                else
                {
                    _S5 = false;
                }
                if(_S5)
                {
                }
                else
                {
                    break;
                }
                if((entryPointParams_1->p_0.write_0) != 0U)
                {
                    *((&kernelContext_0)->entryPointParams_parents_0+next_0[child_1]) = voxel_0;
                }
                next_0[child_1] = next_0[child_1] + 1U;
            }
            child_1 = child_1 + 1U;
        }
        size_0 = size_0 + 1U;
    }
    if((entryPointParams_1->p_0.write_0) == 0U)
    {
        *((&kernelContext_0)->entryPointParams_starts_0+column_0) = size_0;
    }
    return;
}

