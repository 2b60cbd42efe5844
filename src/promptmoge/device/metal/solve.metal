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
    float device* entryPointParams_moments_0;
    float device* entryPointParams_fit_0;
};

[[kernel]] void solve(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_moments_1 [[buffer(1)]], float device* entryPointParams_fit_1 [[buffer(2)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_moments_0 = entryPointParams_moments_1;
    (&kernelContext_0)->entryPointParams_fit_0 = entryPointParams_fit_1;
    if(((sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)]) != 0U)
    {
        return;
    }
    thread array<float, int(5)> total_0;
    total_0[int(0)] = 0.0;
    total_0[int(1)] = 0.0;
    total_0[int(2)] = 0.0;
    total_0[int(3)] = 0.0;
    total_0[int(4)] = 0.0;
    uint i_0 = 0U;
    for(;;)
    {
        if(i_0 < (5U * (&kernelContext_0)->entryPointParams_0->p_0.groups_0))
        {
        }
        else
        {
            break;
        }
        total_0[i_0 % 5U] = total_0[i_0 % 5U] + (&kernelContext_0)->entryPointParams_moments_0[i_0];
        i_0 = i_0 + 1U;
    }
    if(((&kernelContext_0)->entryPointParams_0->p_0.round_0) == 0U)
    {
        *((&kernelContext_0)->entryPointParams_fit_0+2U) = total_0[int(0)];
        *((&kernelContext_0)->entryPointParams_fit_0+3U) = 0.0;
        *((&kernelContext_0)->entryPointParams_fit_0+4U) = 0.0;
    }
    float _S1 = max(total_0[int(0)], 1.0);
    float z_0 = total_0[int(1)] / _S1;
    float d_0 = total_0[int(2)] / _S1;
    float variance_0 = total_0[int(3)] - total_0[int(1)] * z_0;
    float scale_0;
    if((_S1 * variance_0) > 9.999999960041972e-13)
    {
        scale_0 = (total_0[int(4)] - total_0[int(1)] * d_0) / variance_0;
    }
    else
    {
        scale_0 = 1.0;
    }
    float device* _S2 = (&kernelContext_0)->entryPointParams_fit_0+3U;
    *_S2 = *_S2 + z_0;
    float device* _S3 = (&kernelContext_0)->entryPointParams_fit_0+4U;
    *_S3 = *_S3 + d_0;
    bool enough_0 = (*((&kernelContext_0)->entryPointParams_fit_0+2U)) >= 32.0;
    float device* _S4 = (&kernelContext_0)->entryPointParams_fit_0+0U;
    float _S5;
    if(enough_0)
    {
        _S5 = scale_0;
    }
    else
    {
        _S5 = 1.0;
    }
    *_S4 = _S5;
    float device* _S6 = (&kernelContext_0)->entryPointParams_fit_0+1U;
    if(enough_0)
    {
        scale_0 = *((&kernelContext_0)->entryPointParams_fit_0+4U) - scale_0 * *((&kernelContext_0)->entryPointParams_fit_0+3U);
    }
    else
    {
        scale_0 = 0.0;
    }
    *_S6 = scale_0;
    return;
}

