// Generated from kernels/voxels.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
struct Level_0
{
    uint height_0;
    uint width_0;
};

struct EntryPointParams_0
{
    Level_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    uint device* entryPointParams_starts_0;
    int device* entryPointParams_bins_0;
    uint device* entryPointParams_pixels_0;
    int device* entryPointParams_neighbours_0;
};

[[kernel]] void findNeighbours(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_starts_1 [[buffer(1)]], int device* entryPointParams_bins_1 [[buffer(2)]], uint device* entryPointParams_pixels_1 [[buffer(3)]], int device* entryPointParams_neighbours_1 [[buffer(4)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_starts_0 = entryPointParams_starts_1;
    (&kernelContext_0)->entryPointParams_bins_0 = entryPointParams_bins_1;
    (&kernelContext_0)->entryPointParams_pixels_0 = entryPointParams_pixels_1;
    (&kernelContext_0)->entryPointParams_neighbours_0 = entryPointParams_neighbours_1;
    uint voxel_0 = id_0.x;
    if(voxel_0 >= entryPointParams_starts_1[entryPointParams_1->p_0.height_0 * entryPointParams_1->p_0.width_0])
    {
        return;
    }
    uint tap_0 = 0U;
    for(;;)
    {
        if(tap_0 < 27U)
        {
        }
        else
        {
            break;
        }
        *((&kernelContext_0)->entryPointParams_neighbours_0+(27U * voxel_0 + tap_0)) = int(-1);
        tap_0 = tap_0 + 1U;
    }
    uint side_0 = 0U;
    for(;;)
    {
        if(side_0 < 9U)
        {
        }
        else
        {
            break;
        }
        uint _S1 = (&kernelContext_0)->entryPointParams_pixels_0[voxel_0] / entryPointParams_1->p_0.width_0;
        uint row_0 = _S1 + side_0 / 3U - 1U;
        uint _S2 = (&kernelContext_0)->entryPointParams_pixels_0[voxel_0] % entryPointParams_1->p_0.width_0;
        uint column_0 = _S2 + side_0 % 3U - 1U;
        bool _S3;
        if(row_0 >= (entryPointParams_1->p_0.height_0))
        {
            _S3 = true;
        }
        else
        {
            _S3 = column_0 >= (entryPointParams_1->p_0.width_0);
        }
        if(_S3)
        {
            side_0 = side_0 + 1U;
            continue;
        }
        uint other_0 = (&kernelContext_0)->entryPointParams_starts_0[row_0 * entryPointParams_1->p_0.width_0 + column_0];
        for(;;)
        {
            if(other_0 < ((&kernelContext_0)->entryPointParams_starts_0)[row_0 * entryPointParams_1->p_0.width_0 + column_0 + 1U])
            {
            }
            else
            {
                break;
            }
            int step_0 = (&kernelContext_0)->entryPointParams_bins_0[other_0] - (&kernelContext_0)->entryPointParams_bins_0[voxel_0];
            if(step_0 > int(1))
            {
                break;
            }
            if(step_0 >= int(-1))
            {
                *((&kernelContext_0)->entryPointParams_neighbours_0+(27U * voxel_0 + 3U * side_0 + uint(step_0 + int(1)))) = int(other_0);
            }
            other_0 = other_0 + 1U;
        }
        side_0 = side_0 + 1U;
    }
    return;
}

