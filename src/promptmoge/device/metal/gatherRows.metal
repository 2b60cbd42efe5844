// Generated from kernels/layers.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
struct Gather_0
{
    uint slot_0;
    uint words_0;
    uint add_0;
};

struct EntryPointParams_0
{
    Gather_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    uint device* entryPointParams_counts_0;
    uint device* entryPointParams_indices_0;
    packed_float4 device* entryPointParams_source_0;
    packed_float4 device* entryPointParams_x_0;
};

[[kernel]] void gatherRows(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_counts_1 [[buffer(1)]], uint device* entryPointParams_indices_1 [[buffer(2)]], packed_float4 device* entryPointParams_source_1 [[buffer(3)]], packed_float4 device* entryPointParams_x_1 [[buffer(4)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_counts_0 = entryPointParams_counts_1;
    (&kernelContext_0)->entryPointParams_indices_0 = entryPointParams_indices_1;
    (&kernelContext_0)->entryPointParams_source_0 = entryPointParams_source_1;
    (&kernelContext_0)->entryPointParams_x_0 = entryPointParams_x_1;
    uint row_0 = id_0.x;
    if(row_0 >= entryPointParams_counts_1[entryPointParams_1->p_0.slot_0])
    {
        return;
    }
    uint word_0 = 0U;
    for(;;)
    {
        if(word_0 < (entryPointParams_1->p_0.words_0))
        {
        }
        else
        {
            break;
        }
        float4 _S1 = float4(*((&kernelContext_0)->entryPointParams_source_0+((&kernelContext_0)->entryPointParams_indices_0[row_0] * entryPointParams_1->p_0.words_0 + word_0))) ;
        packed_float4 device* _S2 = (&kernelContext_0)->entryPointParams_x_0+(row_0 * entryPointParams_1->p_0.words_0 + word_0);
        float4 _S3;
        if((entryPointParams_1->p_0.add_0) != 0U)
        {
            _S3 = _S1 + float4(*((&kernelContext_0)->entryPointParams_x_0+(row_0 * entryPointParams_1->p_0.words_0 + word_0))) ;
        }
        else
        {
            _S3 = _S1;
        }
        *_S2 = packed_float4(_S3) ;
        word_0 = word_0 + 1U;
    }
    return;
}

