// Generated from kernels/fit.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
uint residualBits_0(float2 pair_0, float device* fit_0)
{
    float _S1 = pair_0.y;
    return (as_type<uint>((abs(fit_0[0U] * pair_0.x + fit_0[1U] - _S1) / max(_S1, 0.00100000004749745))));
}

struct Round_0
{
    uint pairs_0;
    uint groups_0;
    uint round_0;
};

struct EntryPointParams_0
{
    Round_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    packed_float2 device* entryPointParams_pairs_0;
    float device* entryPointParams_fit_0;
    uint device* entryPointParams_trim_0;
    atomic<uint> device* entryPointParams_histogram_0;
    array<atomic<uint>, int(4096)> threadgroup* local_0;
};

[[kernel]] void countResiduals(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], uint3 group_0 [[threadgroup_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], packed_float2 device* entryPointParams_pairs_1 [[buffer(1)]], float device* entryPointParams_fit_1 [[buffer(2)]], uint device* entryPointParams_trim_1 [[buffer(3)]], atomic<uint> device* entryPointParams_histogram_1 [[buffer(4)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_pairs_0 = entryPointParams_pairs_1;
    (&kernelContext_0)->entryPointParams_fit_0 = entryPointParams_fit_1;
    (&kernelContext_0)->entryPointParams_trim_0 = entryPointParams_trim_1;
    (&kernelContext_0)->entryPointParams_histogram_0 = entryPointParams_histogram_1;
    threadgroup array<atomic<uint>, int(4096)> local_1;
    (&kernelContext_0)->local_0 = &local_1;
    uint sv_groupindex_0 = (sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)];
    uint bin_0 = sv_groupindex_0;
    for(;;)
    {
        if(bin_0 < 4096U)
        {
        }
        else
        {
            break;
        }
        atomic_store_explicit(&(*(&kernelContext_0)->local_0)[bin_0], 0U, memory_order_relaxed);
        bin_0 = bin_0 + 256U;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    uint i_0 = group_0.x * 256U + sv_groupindex_0;
    for(;;)
    {
        if(i_0 < ((&kernelContext_0)->entryPointParams_0->p_0.pairs_0))
        {
        }
        else
        {
            break;
        }
        uint bits_0 = residualBits_0(float2(*((&kernelContext_0)->entryPointParams_pairs_0+i_0)) , (&kernelContext_0)->entryPointParams_fit_0);
        bool _S2;
        if(((float2(*((&kernelContext_0)->entryPointParams_pairs_0+i_0)) ).y) > 0.0)
        {
            if(((&kernelContext_0)->entryPointParams_0->p_0.round_0) == 0U)
            {
                _S2 = true;
            }
            else
            {
                _S2 = (bits_0 >> 19U) == ((&kernelContext_0)->entryPointParams_trim_0)[0U];
            }
        }
        else
        {
            _S2 = false;
        }
        if(_S2)
        {
            int _S3;
            if(((&kernelContext_0)->entryPointParams_0->p_0.round_0) == 0U)
            {
                _S3 = int(19);
            }
            else
            {
                _S3 = int(7);
            }
            uint _S4 = atomic_fetch_add_explicit(&(*(&kernelContext_0)->local_0)[(bits_0 >> uint(_S3)) % 4096U], 1U, memory_order_relaxed);
        }
        i_0 = i_0 + (&kernelContext_0)->entryPointParams_0->p_0.groups_0 * 256U;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    bin_0 = sv_groupindex_0;
    for(;;)
    {
        if(bin_0 < 4096U)
        {
        }
        else
        {
            break;
        }
        uint count_0 = atomic_load_explicit(&(*(&kernelContext_0)->local_0)[bin_0], memory_order_relaxed);
        if(count_0 != 0U)
        {
            uint _S5 = atomic_fetch_add_explicit((&kernelContext_0)->entryPointParams_histogram_0+bin_0, count_0, memory_order_relaxed);
        }
        bin_0 = bin_0 + 256U;
    }
    return;
}

