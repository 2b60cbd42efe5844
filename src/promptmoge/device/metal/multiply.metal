// Generated from kernels/layers.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
int dot_0(int4 x_0, int4 y_0)
{
    int i_0 = int(0);
    int result_0 = int(0);
    for(;;)
    {
        if(i_0 < int(4))
        {
        }
        else
        {
            break;
        }
        int result_1 = result_0 + x_0[i_0] * y_0[i_0];
        i_0 = i_0 + int(1);
        result_0 = result_1;
    }
    return result_0;
}

float4 silu_0(float4 x_1)
{
    return x_1 / (float4(1.0)  + exp(min(- x_1, float4(int4(int(80)) ))));
}

float roundEven_0(float x_2)
{
    float up_0 = floor(x_2 + 0.5);
    bool _S1;
    if((up_0 - x_2) == 0.5)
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

uint pack_0(float4 x_3, float step_0)
{
    uint i_1 = 0U;
    uint word_0 = 0U;
    for(;;)
    {
        if(i_1 < 4U)
        {
        }
        else
        {
            break;
        }
        uint word_1 = word_0 | ((uint(int(roundEven_0(clamp(x_3[i_1] / step_0, -127.0, 127.0)))) & 255U) << (8U * i_1));
        i_1 = i_1 + 1U;
        word_0 = word_1;
    }
    return word_0;
}

struct Multiply_0
{
    uint slot_0;
    uint taps_0;
    uint words_0;
    uint outputs_0;
    uint ending_0;
    float nextStep_0;
};

struct EntryPointParams_0
{
    Multiply_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    uint device* entryPointParams_counts_0;
    uint device* entryPointParams_packed_0;
    int device* entryPointParams_neighbours_0;
    uint device* entryPointParams_weights_0;
    packed_float4 device* entryPointParams_affine_0;
    uint device* entryPointParams_result_0;
    array<uint, int(1024)> threadgroup* rowTile_0;
    array<uint, int(256)> threadgroup* weightTile_0;
};

[[kernel]] void multiply(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], uint3 group_0 [[threadgroup_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_counts_1 [[buffer(1)]], uint device* entryPointParams_packed_1 [[buffer(2)]], int device* entryPointParams_neighbours_1 [[buffer(3)]], uint device* entryPointParams_weights_1 [[buffer(4)]], packed_float4 device* entryPointParams_affine_1 [[buffer(5)]], uint device* entryPointParams_result_1 [[buffer(6)]])
{
    uint i_2;
    uint word_2;
    bool _S3;
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_counts_0 = entryPointParams_counts_1;
    (&kernelContext_0)->entryPointParams_packed_0 = entryPointParams_packed_1;
    (&kernelContext_0)->entryPointParams_neighbours_0 = entryPointParams_neighbours_1;
    (&kernelContext_0)->entryPointParams_weights_0 = entryPointParams_weights_1;
    (&kernelContext_0)->entryPointParams_affine_0 = entryPointParams_affine_1;
    (&kernelContext_0)->entryPointParams_result_0 = entryPointParams_result_1;
    threadgroup array<uint, int(1024)> rowTile_1;
    (&kernelContext_0)->rowTile_0 = &rowTile_1;
    threadgroup array<uint, int(256)> weightTile_1;
    (&kernelContext_0)->weightTile_0 = &weightTile_1;
    uint sv_groupindex_0 = (sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)];
    uint rows_0 = entryPointParams_counts_1[entryPointParams_1->p_0.slot_0];
    uint top_0 = group_0.x * 128U;
    uint left_0 = group_0.y * 32U;
    uint _S4 = entryPointParams_1->p_0.taps_0 * entryPointParams_1->p_0.words_0;
    if(top_0 >= rows_0)
    {
        return;
    }
    uint lane_0 = sv_groupindex_0 % 8U;
    uint _S5 = sv_groupindex_0 / 8U;
    int4 _S6 = int4(int(0)) ;
    thread array<int4, int(4)> sums_0;
    sums_0[int(0)] = _S6;
    sums_0[int(1)] = _S6;
    sums_0[int(2)] = _S6;
    sums_0[int(3)] = _S6;
    uint chunk_0 = 0U;
    for(;;)
    {
        if(chunk_0 < _S4)
        {
        }
        else
        {
            break;
        }
        uint along_0 = chunk_0 + lane_0;
        i_2 = 0U;
        for(;;)
        {
            if(i_2 < 4U)
            {
            }
            else
            {
                break;
            }
            uint _S7 = 4U * _S5;
            uint row_0 = top_0 + _S7 + i_2;
            if(row_0 < rows_0)
            {
                _S3 = along_0 < _S4;
            }
            else
            {
                _S3 = false;
            }
            if(_S3)
            {
                int _S8 = int(row_0);
                int source_0;
                if((entryPointParams_1->p_0.taps_0) > 1U)
                {
                    uint _S9 = row_0 * entryPointParams_1->p_0.taps_0;
                    uint _S10 = along_0 / entryPointParams_1->p_0.words_0;
                    source_0 = (&kernelContext_0)->entryPointParams_neighbours_0[_S9 + _S10];
                }
                else
                {
                    source_0 = _S8;
                }
                if(source_0 >= int(0))
                {
                    uint _S11 = uint(source_0) * entryPointParams_1->p_0.words_0;
                    uint _S12 = along_0 % entryPointParams_1->p_0.words_0;
                    word_2 = (&kernelContext_0)->entryPointParams_packed_0[_S11 + _S12];
                }
                else
                {
                    word_2 = 0U;
                }
            }
            else
            {
                word_2 = 0U;
            }
            (*(&kernelContext_0)->rowTile_0)[(_S7 + i_2) * 8U + lane_0] = word_2;
            i_2 = i_2 + 1U;
        }
        uint _S13 = left_0 + _S5;
        if(_S13 < (entryPointParams_1->p_0.outputs_0))
        {
            _S3 = along_0 < _S4;
        }
        else
        {
            _S3 = false;
        }
        if(_S3)
        {
            word_2 = (&kernelContext_0)->entryPointParams_weights_0[_S13 * _S4 + along_0];
        }
        else
        {
            word_2 = 0U;
        }
        (*(&kernelContext_0)->weightTile_0)[sv_groupindex_0] = word_2;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        uint k_0 = 0U;
        for(;;)
        {
            if(k_0 < 8U)
            {
            }
            else
            {
                break;
            }
            uint i_3 = 0U;
            for(;;)
            {
                if(i_3 < 4U)
                {
                }
                else
                {
                    break;
                }
                uint j_0 = 0U;
                for(;;)
                {
                    if(j_0 < 4U)
                    {
                    }
                    else
                    {
                        break;
                    }
                    sums_0[i_3][j_0] = dot_0(int4(int(char((*(&kernelContext_0)->rowTile_0)[(4U * _S5 + i_3) * 8U + k_0])), int(char(((*(&kernelContext_0)->rowTile_0)[(4U * _S5 + i_3) * 8U + k_0]) >> 8U)), int(char(((*(&kernelContext_0)->rowTile_0)[(4U * _S5 + i_3) * 8U + k_0]) >> 16U)), int(char(((*(&kernelContext_0)->rowTile_0)[(4U * _S5 + i_3) * 8U + k_0]) >> 24U))), int4(int(char((*(&kernelContext_0)->weightTile_0)[(4U * lane_0 + j_0) * 8U + k_0])), int(char(((*(&kernelContext_0)->weightTile_0)[(4U * lane_0 + j_0) * 8U + k_0]) >> 8U)), int(char(((*(&kernelContext_0)->weightTile_0)[(4U * lane_0 + j_0) * 8U + k_0]) >> 16U)), int(char(((*(&kernelContext_0)->weightTile_0)[(4U * lane_0 + j_0) * 8U + k_0]) >> 24U)))) + sums_0[i_3][j_0];
                    j_0 = j_0 + 1U;
                }
                i_3 = i_3 + 1U;
            }
            k_0 = k_0 + 1U;
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
        chunk_0 = chunk_0 + 8U;
    }
    uint _S14 = left_0 / 4U + lane_0;
    uint _S15 = entryPointParams_1->p_0.outputs_0 / 4U;
    i_2 = 0U;
    for(;;)
    {
        if(i_2 < 4U)
        {
        }
        else
        {
            break;
        }
        uint row_1 = top_0 + 4U * _S5 + i_2;
        uint place_0 = row_1 * _S15 + _S14;
        if(row_1 >= rows_0)
        {
            _S3 = true;
        }
        else
        {
            _S3 = _S14 >= _S15;
        }
        if(_S3)
        {
            return;
        }
        float4 value_0 = float4(sums_0[i_2]) * float4(*((&kernelContext_0)->entryPointParams_affine_0+_S14))  + float4(*((&kernelContext_0)->entryPointParams_affine_0+(_S15 + _S14))) ;
        if((entryPointParams_1->p_0.ending_0) == 2U)
        {
            *((&kernelContext_0)->entryPointParams_result_0+place_0) = pack_0(silu_0(value_0), entryPointParams_1->p_0.nextStep_0);
        }
        else
        {
            word_2 = 0U;
            for(;;)
            {
                if(word_2 < 4U)
                {
                }
                else
                {
                    break;
                }
                uint _S16 = 4U * place_0 + word_2;
                uint device* _S17 = (&kernelContext_0)->entryPointParams_result_0+_S16;
                float _S18;
                if((entryPointParams_1->p_0.ending_0) == 1U)
                {
                    _S18 = value_0[word_2] + (as_type<float>((*((&kernelContext_0)->entryPointParams_result_0+_S16))));
                }
                else
                {
                    _S18 = value_0[word_2];
                }
                *_S17 = (as_type<uint>((_S18)));
                word_2 = word_2 + 1U;
            }
        }
        i_2 = i_2 + 1U;
    }
    return;
}

