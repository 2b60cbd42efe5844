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
    float device* entryPointParams_moments_0;
    array<float, int(1280)> threadgroup* sums_0;
};

[[kernel]] void sumMoments(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], uint3 group_0 [[threadgroup_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], packed_float2 device* entryPointParams_pairs_1 [[buffer(1)]], float device* entryPointParams_fit_1 [[buffer(2)]], uint device* entryPointParams_trim_1 [[buffer(3)]], float device* entryPointParams_moments_1 [[buffer(4)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_pairs_0 = entryPointParams_pairs_1;
    (&kernelContext_0)->entryPointParams_fit_0 = entryPointParams_fit_1;
    (&kernelContext_0)->entryPointParams_trim_0 = entryPointParams_trim_1;
    (&kernelContext_0)->entryPointParams_moments_0 = entryPointParams_moments_1;
    threadgroup array<float, int(1280)> sums_1;
    (&kernelContext_0)->sums_0 = &sums_1;
    uint sv_groupindex_0 = (sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)];
    thread array<float, int(5)> own_0;
    own_0[int(0)] = 0.0;
    own_0[int(1)] = 0.0;
    own_0[int(2)] = 0.0;
    own_0[int(3)] = 0.0;
    own_0[int(4)] = 0.0;
    float2 _S2;
    if((entryPointParams_1->p_0.round_0) == 0U)
    {
        _S2 = float2(int2(int(0)) );
    }
    else
    {
        _S2 = float2((&kernelContext_0)->entryPointParams_fit_0[3U], (&kernelContext_0)->entryPointParams_fit_0[4U]);
    }
    uint _S3 = group_0.x;
    uint i_0 = _S3 * 256U + sv_groupindex_0;
    for(;;)
    {
        if(i_0 < (entryPointParams_1->p_0.pairs_0))
        {
        }
        else
        {
            break;
        }
        bool _S4;
        if(!(((float2(*((&kernelContext_0)->entryPointParams_pairs_0+i_0)) ).y) > 0.0))
        {
            _S4 = true;
        }
        else
        {
            if((entryPointParams_1->p_0.round_0) >= 2U)
            {
                _S4 = ((residualBits_0(float2(*((&kernelContext_0)->entryPointParams_pairs_0+i_0)) , (&kernelContext_0)->entryPointParams_fit_0)) >> 7U) > ((&kernelContext_0)->entryPointParams_trim_0)[0U];
            }
            else
            {
                _S4 = false;
            }
        }
        if(_S4)
        {
            i_0 = i_0 + entryPointParams_1->p_0.groups_0 * 256U;
            continue;
        }
        float2 v_0 = float2(*((&kernelContext_0)->entryPointParams_pairs_0+i_0))  - _S2;
        own_0[int(0)] = own_0[int(0)] + 1.0;
        float _S5 = v_0.x;
        own_0[int(1)] = own_0[int(1)] + _S5;
        float _S6 = v_0.y;
        own_0[int(2)] = own_0[int(2)] + _S6;
        own_0[int(3)] = own_0[int(3)] + _S5 * _S5;
        own_0[int(4)] = own_0[int(4)] + _S5 * _S6;
        i_0 = i_0 + entryPointParams_1->p_0.groups_0 * 256U;
    }
    uint k_0 = 0U;
    for(;;)
    {
        if(k_0 < 5U)
        {
        }
        else
        {
            break;
        }
        (*(&kernelContext_0)->sums_0)[k_0 * 256U + sv_groupindex_0] = own_0[k_0];
        k_0 = k_0 + 1U;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if(sv_groupindex_0 >= 5U)
    {
        return;
    }
    i_0 = 0U;
    float total_0 = 0.0;
    for(;;)
    {
        if(i_0 < 256U)
        {
        }
        else
        {
            break;
        }
        float total_1 = total_0 + (*(&kernelContext_0)->sums_0)[sv_groupindex_0 * 256U + i_0];
        i_0 = i_0 + 1U;
        total_0 = total_1;
    }
    *((&kernelContext_0)->entryPointParams_moments_0+(5U * _S3 + sv_groupindex_0)) = total_0;
    return;
}

