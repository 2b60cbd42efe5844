// Generated from kernels/layers.slang.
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

uint pack_0(float4 x_1, float step_0)
{
    uint i_0 = 0U;
    uint word_0 = 0U;
    for(;;)
    {
        if(i_0 < 4U)
        {
        }
        else
        {
            break;
        }
        uint word_1 = word_0 | ((uint(int(roundEven_0(clamp(x_1[i_0] / step_0, -127.0, 127.0)))) & 255U) << (8U * i_0));
        i_0 = i_0 + 1U;
        word_0 = word_1;
    }
    return word_0;
}

struct Pool_0
{
    uint slot_0;
    uint width_0;
    uint words_0;
    float step_1;
};

struct EntryPointParams_0
{
    Pool_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    uint device* entryPointParams_counts_0;
    uint device* entryPointParams_pixels_0;
    uint device* entryPointParams_fineStarts_0;
    uint device* entryPointParams_parents_0;
    packed_float4 device* entryPointParams_x_0;
    uint device* entryPointParams_packed_0;
};

[[kernel]] void pool(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_counts_1 [[buffer(1)]], uint device* entryPointParams_pixels_1 [[buffer(2)]], uint device* entryPointParams_fineStarts_1 [[buffer(3)]], uint device* entryPointParams_parents_1 [[buffer(4)]], packed_float4 device* entryPointParams_x_1 [[buffer(5)]], uint device* entryPointParams_packed_1 [[buffer(6)]])
{
    uint child_0;
    uint count_0;
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_counts_0 = entryPointParams_counts_1;
    (&kernelContext_0)->entryPointParams_pixels_0 = entryPointParams_pixels_1;
    (&kernelContext_0)->entryPointParams_fineStarts_0 = entryPointParams_fineStarts_1;
    (&kernelContext_0)->entryPointParams_parents_0 = entryPointParams_parents_1;
    (&kernelContext_0)->entryPointParams_x_0 = entryPointParams_x_1;
    (&kernelContext_0)->entryPointParams_packed_0 = entryPointParams_packed_1;
    uint voxel_0 = id_0.x;
    thread array<uint, int(8)> children_0;
    if(voxel_0 >= entryPointParams_counts_1[entryPointParams_1->p_0.slot_0])
    {
        return;
    }
    uint down_0 = 0U;
    uint count_1 = 0U;
    for(;;)
    {
        if(down_0 < 2U)
        {
        }
        else
        {
            break;
        }
        uint _S3 = (&kernelContext_0)->entryPointParams_pixels_0[voxel_0] / entryPointParams_1->p_0.width_0;
        uint _S4 = (2U * _S3 + down_0) * 2U * entryPointParams_1->p_0.width_0;
        uint _S5 = (&kernelContext_0)->entryPointParams_pixels_0[voxel_0] % entryPointParams_1->p_0.width_0;
        uint column_0 = _S4 + 2U * _S5;
        child_0 = (&kernelContext_0)->entryPointParams_fineStarts_0[column_0];
        count_0 = count_1;
        for(;;)
        {
            if(child_0 < ((&kernelContext_0)->entryPointParams_fineStarts_0)[column_0 + 2U])
            {
            }
            else
            {
                break;
            }
            bool _S6;
            if((&kernelContext_0)->entryPointParams_parents_0[child_0] == voxel_0)
            {
                _S6 = count_0 < 8U;
            }
            else
            {
                _S6 = false;
            }
            if(_S6)
            {
                uint _S7 = count_0 + 1U;
                children_0[count_0] = child_0;
                count_0 = _S7;
            }
            child_0 = child_0 + 1U;
        }
        down_0 = down_0 + 1U;
        count_1 = count_0;
    }
    child_0 = 0U;
    for(;;)
    {
        if(child_0 < (entryPointParams_1->p_0.words_0))
        {
        }
        else
        {
            break;
        }
        float4 _S8 = float4(int4(int(0)) );
        count_0 = 0U;
        float4 total_0 = _S8;
        for(;;)
        {
            if(count_0 < count_1)
            {
            }
            else
            {
                break;
            }
            float4 total_1 = total_0 + float4(*((&kernelContext_0)->entryPointParams_x_0+(children_0[count_0] * entryPointParams_1->p_0.words_0 + child_0))) ;
            count_0 = count_0 + 1U;
            total_0 = total_1;
        }
        *((&kernelContext_0)->entryPointParams_packed_0+(voxel_0 * entryPointParams_1->p_0.words_0 + child_0)) = pack_0(total_0 / float4(float(max(count_1, 1U))) , entryPointParams_1->p_0.step_1);
        child_0 = child_0 + 1U;
    }
    return;
}

