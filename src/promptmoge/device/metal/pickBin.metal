// Generated from kernels/fit.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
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
    float device* entryPointParams_fit_0;
    uint device* entryPointParams_histogram_0;
    uint device* entryPointParams_trim_0;
    array<uint, int(256)> threadgroup* runs_0;
};

[[kernel]] void pickBin(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_fit_1 [[buffer(1)]], uint device* entryPointParams_histogram_1 [[buffer(2)]], uint device* entryPointParams_trim_1 [[buffer(3)]])
{
    uint _S1;
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_fit_0 = entryPointParams_fit_1;
    (&kernelContext_0)->entryPointParams_histogram_0 = entryPointParams_histogram_1;
    (&kernelContext_0)->entryPointParams_trim_0 = entryPointParams_trim_1;
    threadgroup array<uint, int(256)> runs_1;
    (&kernelContext_0)->runs_0 = &runs_1;
    uint sv_groupindex_0 = (sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)];
    uint _S2;
    if((entryPointParams_1->p_0.round_0) == 0U)
    {
        _S2 = max(4U * uint((&kernelContext_0)->entryPointParams_fit_0[2U]) / 5U, 32U);
    }
    else
    {
        _S2 = *((&kernelContext_0)->entryPointParams_trim_0+1U);
    }
    uint _S3;
    if((entryPointParams_1->p_0.round_0) == 0U)
    {
        _S3 = 0U;
    }
    else
    {
        _S3 = *((&kernelContext_0)->entryPointParams_trim_0+0U) * 4096U;
    }
    uint _S4 = sv_groupindex_0 * 16U;
    uint bin_0 = _S4;
    uint total_0 = 0U;
    for(;;)
    {
        uint _S5 = (sv_groupindex_0 + 1U) * 16U;
        _S1 = _S5;
        if(bin_0 < _S5)
        {
        }
        else
        {
            break;
        }
        uint total_1 = total_0 + *((&kernelContext_0)->entryPointParams_histogram_0+bin_0);
        bin_0 = bin_0 + 1U;
        total_0 = total_1;
    }
    (*(&kernelContext_0)->runs_0)[sv_groupindex_0] = total_0;
    threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup | mem_flags::mem_texture | mem_flags::mem_threadgroup_imageblock);
    uint i_0 = 0U;
    uint below_0 = 0U;
    for(;;)
    {
        if(i_0 < sv_groupindex_0)
        {
        }
        else
        {
            break;
        }
        uint below_1 = below_0 + (*(&kernelContext_0)->runs_0)[i_0];
        i_0 = i_0 + 1U;
        below_0 = below_1;
    }
    bin_0 = _S4;
    for(;;)
    {
        if(bin_0 < _S1)
        {
        }
        else
        {
            break;
        }
        bool _S6;
        if(below_0 < _S2)
        {
            _S6 = _S2 <= (below_0 + *((&kernelContext_0)->entryPointParams_histogram_0+bin_0));
        }
        else
        {
            _S6 = false;
        }
        if(_S6)
        {
            *((&kernelContext_0)->entryPointParams_trim_0+0U) = _S3 + bin_0;
            *((&kernelContext_0)->entryPointParams_trim_0+1U) = _S2 - below_0;
        }
        uint below_2 = below_0 + *((&kernelContext_0)->entryPointParams_histogram_0+bin_0);
        *((&kernelContext_0)->entryPointParams_histogram_0+bin_0) = 0U;
        bin_0 = bin_0 + 1U;
        below_0 = below_2;
    }
    return;
}

