// Generated from kernels/layers.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
float4 silu_0(float4 x_0)
{
    return x_0 / (float4(1.0)  + exp(min(- x_0, float4(int4(int(80)) ))));
}

float roundEven_0(float x_1)
{
    float up_0 = floor(x_1 + 0.5);
    bool _S1;
    if((up_0 - x_1) == 0.5)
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

uint pack_0(float4 x_2, float step_0)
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
        uint word_1 = word_0 | ((uint(int(roundEven_0(clamp(x_2[i_0] / step_0, -127.0, 127.0)))) & 255U) << (8U * i_0));
        i_0 = i_0 + 1U;
        word_0 = word_1;
    }
    return word_0;
}

struct Quantise_0
{
    uint slot_0;
    uint words_0;
    uint rowStride_0;
    uint channelStride_0;
    uint firstWord_0;
    uint outputWords_0;
    uint normalise_0;
    float step_1;
};

struct EntryPointParams_0
{
    Quantise_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    uint device* entryPointParams_counts_0;
    float device* entryPointParams_x_0;
    packed_float4 device* entryPointParams_norm_0;
    uint device* entryPointParams_packed_0;
};

[[kernel]] void quantise(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_counts_1 [[buffer(1)]], float device* entryPointParams_x_1 [[buffer(2)]], packed_float4 device* entryPointParams_norm_1 [[buffer(3)]], uint device* entryPointParams_packed_1 [[buffer(4)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_counts_0 = entryPointParams_counts_1;
    (&kernelContext_0)->entryPointParams_x_0 = entryPointParams_x_1;
    (&kernelContext_0)->entryPointParams_norm_0 = entryPointParams_norm_1;
    (&kernelContext_0)->entryPointParams_packed_0 = entryPointParams_packed_1;
    uint row_0 = id_0.x;
    uint _S3 = row_0 * entryPointParams_1->p_0.rowStride_0;
    uint channels_0 = 4U * entryPointParams_1->p_0.words_0;
    if(row_0 >= entryPointParams_counts_1[entryPointParams_1->p_0.slot_0])
    {
        return;
    }
    uint word_2;
    float mean_0;
    float variance_0;
    if((entryPointParams_1->p_0.normalise_0) != 0U)
    {
        word_2 = 0U;
        mean_0 = 0.0;
        for(;;)
        {
            if(word_2 < channels_0)
            {
            }
            else
            {
                break;
            }
            float mean_1 = mean_0 + (&kernelContext_0)->entryPointParams_x_0[_S3 + word_2];
            word_2 = word_2 + 1U;
            mean_0 = mean_1;
        }
        float mean_2 = mean_0 / float(channels_0);
        word_2 = 0U;
        variance_0 = 0.0;
        for(;;)
        {
            if(word_2 < channels_0)
            {
            }
            else
            {
                break;
            }
            uint _S4 = _S3 + word_2;
            float variance_1 = variance_0 + ((&kernelContext_0)->entryPointParams_x_0[_S4] - mean_2) * ((&kernelContext_0)->entryPointParams_x_0[_S4] - mean_2);
            word_2 = word_2 + 1U;
            variance_0 = variance_1;
        }
        mean_0 = mean_2;
    }
    else
    {
        variance_0 = 0.0;
        mean_0 = 0.0;
    }
    float _S5 = 1.0 / sqrt(variance_0 / float(channels_0) + 9.99999997475242708e-07);
    word_2 = 0U;
    for(;;)
    {
        if(word_2 < (entryPointParams_1->p_0.words_0))
        {
        }
        else
        {
            break;
        }
        thread float4 value_0;
        uint i_1 = 0U;
        for(;;)
        {
            if(i_1 < 4U)
            {
            }
            else
            {
                break;
            }
            value_0[i_1] = (&kernelContext_0)->entryPointParams_x_0[_S3 + (4U * word_2 + i_1) * entryPointParams_1->p_0.channelStride_0];
            i_1 = i_1 + 1U;
        }
        if((entryPointParams_1->p_0.normalise_0) != 0U)
        {
            value_0 = silu_0((value_0 - float4(mean_0) ) * float4(_S5)  * float4(*((&kernelContext_0)->entryPointParams_norm_0+word_2))  + float4(*((&kernelContext_0)->entryPointParams_norm_0+(entryPointParams_1->p_0.words_0 + word_2))) );
        }
        *((&kernelContext_0)->entryPointParams_packed_0+(row_0 * entryPointParams_1->p_0.outputWords_0 + entryPointParams_1->p_0.firstWord_0 + word_2)) = pack_0(value_0, entryPointParams_1->p_0.step_1);
        word_2 = word_2 + 1U;
    }
    return;
}

