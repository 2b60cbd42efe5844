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
    array<int, int(256)> threadgroup* partial_0;
};

[[kernel]] void lowestBin(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_points_1 [[buffer(1)]], int device* entryPointParams_lowest_1 [[buffer(2)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_points_0 = entryPointParams_points_1;
    (&kernelContext_0)->entryPointParams_lowest_0 = entryPointParams_lowest_1;
    threadgroup array<int, int(256)> partial_1;
    (&kernelContext_0)->partial_0 = &partial_1;
    uint sv_groupindex_0 = (sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)];
    int low_0 = int(2147483647);
    uint i_0 = sv_groupindex_0;
    for(;;)
    {
        if(i_0 < ((&kernelContext_0)->entryPointParams_0->p_0.pixels_0))
        {
        }
        else
        {
            break;
        }
        int _S4 = min(low_0, binOf_0((&kernelContext_0)->entryPointParams_points_0[2U * (&kernelContext_0)->entryPointParams_0->p_0.pixels_0 + i_0], (&kernelContext_0)->entryPointParams_0->p_0.binsPerUnit_1));
        uint i_1 = i_0 + 256U;
        low_0 = _S4;
        i_0 = i_1;
    }
    (*(&kernelContext_0)->partial_0)[sv_groupindex_0] = low_0;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if(sv_groupindex_0 != 0U)
    {
        return;
    }
    i_0 = 1U;
    for(;;)
    {
        if(i_0 < 256U)
        {
        }
        else
        {
            break;
        }
        int _S5 = min(low_0, (*(&kernelContext_0)->partial_0)[i_0]);
        uint _S6 = i_0 + 1U;
        low_0 = _S5;
        i_0 = _S6;
    }
    *((&kernelContext_0)->entryPointParams_lowest_0+int(0)) = low_0;
    return;
}

