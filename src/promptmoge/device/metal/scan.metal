// Generated from kernels/voxels.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
struct Scan_0
{
    uint columns_0;
    uint capacity_0;
    uint level_0;
};

struct EntryPointParams_0
{
    Scan_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    uint device* entryPointParams_starts_0;
    uint device* entryPointParams_counts_0;
    array<int, int(256)> threadgroup* partial_0;
};

[[kernel]] void scan(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_starts_1 [[buffer(1)]], uint device* entryPointParams_counts_1 [[buffer(2)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_starts_0 = entryPointParams_starts_1;
    (&kernelContext_0)->entryPointParams_counts_0 = entryPointParams_counts_1;
    threadgroup array<int, int(256)> partial_1;
    (&kernelContext_0)->partial_0 = &partial_1;
    uint sv_groupindex_0 = (sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)];
    uint run_0 = (entryPointParams_1->p_0.columns_0 + 256U - 1U) / 256U;
    uint first_0 = sv_groupindex_0 * run_0;
    uint _S1 = min(first_0 + run_0, entryPointParams_1->p_0.columns_0);
    uint i_0 = first_0;
    uint total_0 = 0U;
    for(;;)
    {
        if(i_0 < _S1)
        {
        }
        else
        {
            break;
        }
        uint total_1 = total_0 + *((&kernelContext_0)->entryPointParams_starts_0+i_0);
        i_0 = i_0 + 1U;
        total_0 = total_1;
    }
    (*(&kernelContext_0)->partial_0)[sv_groupindex_0] = int(total_0);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    i_0 = 0U;
    total_0 = 0U;
    for(;;)
    {
        if(i_0 < sv_groupindex_0)
        {
        }
        else
        {
            break;
        }
        uint total_2 = total_0 + uint((*(&kernelContext_0)->partial_0)[i_0]);
        i_0 = i_0 + 1U;
        total_0 = total_2;
    }
    i_0 = first_0;
    for(;;)
    {
        if(i_0 < _S1)
        {
        }
        else
        {
            break;
        }
        uint size_0 = *((&kernelContext_0)->entryPointParams_starts_0+i_0);
        *((&kernelContext_0)->entryPointParams_starts_0+i_0) = min(total_0, entryPointParams_1->p_0.capacity_0);
        uint total_3 = total_0 + size_0;
        i_0 = i_0 + 1U;
        total_0 = total_3;
    }
    if(sv_groupindex_0 != 255U)
    {
        return;
    }
    *((&kernelContext_0)->entryPointParams_starts_0+entryPointParams_1->p_0.columns_0) = min(total_0, entryPointParams_1->p_0.capacity_0);
    *((&kernelContext_0)->entryPointParams_counts_0+(1U + entryPointParams_1->p_0.level_0)) = min(total_0, entryPointParams_1->p_0.capacity_0);
    if(total_0 > (entryPointParams_1->p_0.capacity_0))
    {
        *((&kernelContext_0)->entryPointParams_counts_0+0U) = 1U;
    }
    return;
}

