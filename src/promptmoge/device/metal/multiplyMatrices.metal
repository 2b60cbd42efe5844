// Generated from kernels/product.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;

#include <metal_simdgroup_matrix>
template<typename T, int Cols, int Rows, typename V>
void _slang_simdgroup_fill(thread simdgroup_matrix<T, Cols, Rows>* dest, V val) {
    *dest = make_filled_simdgroup_matrix<T, Cols, Rows>(T(val));
}
template<typename Matrix, typename T>
Matrix _slang_simdgroup_load(const device T* src, ulong elements_per_row) {
    Matrix result;
    simdgroup_load(result, src, elements_per_row);
    return result;
}
template<typename Matrix, typename T>
Matrix _slang_simdgroup_load_transpose(const device T* src, ulong elements_per_row) {
    Matrix result;
    simdgroup_load(result, src, elements_per_row, ulong2(0), true);
    return result;
}
template<typename Matrix, typename T>
Matrix _slang_simdgroup_load(const threadgroup T* src, ulong elements_per_row) {
    Matrix result;
    simdgroup_load(result, src, elements_per_row);
    return result;
}
template<typename Matrix, typename T>
Matrix _slang_simdgroup_load_transpose(const threadgroup T* src, ulong elements_per_row) {
    Matrix result;
    simdgroup_load(result, src, elements_per_row, ulong2(0), true);
    return result;
}

simdgroup_matrix<float, int(8), int(8)> linalg_coopMatMulAdd_0(simdgroup_matrix<float, int(8), int(8)> matA_0, simdgroup_matrix<float, int(8), int(8)> matB_0, simdgroup_matrix<float, int(8), int(8)> matC_0)
{
    simdgroup_matrix<float, int(8), int(8)> _S1;
    simdgroup_multiply_accumulate(_S1, matA_0, matB_0, matC_0);
    return _S1;
}

struct Share_0
{
    uint lane_0;
    uint line_0;
    uint firstRow_0;
    uint firstOutput_0;
    uint rows_0;
};

Share_0 Share_x24init_0(uint3 group_0, uint thread_0, uint rowCount_0)
{
    thread Share_0 _S2;
    (&_S2)->lane_0 = thread_0 % 8U;
    uint _S3 = thread_0 / 8U;
    (&_S2)->line_0 = _S3;
    (&_S2)->firstRow_0 = group_0.x * 128U + 4U * _S3;
    (&_S2)->firstOutput_0 = group_0.y * 32U;
    (&_S2)->rows_0 = rowCount_0;
    return _S2;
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

uint Share_weightWord_0(const Share_0 thread* this_0, const Multiply_0 constant* p_0, uint device* weights_0, uint chunk_0)
{
    uint output_0 = this_0->firstOutput_0 + this_0->line_0;
    uint along_0 = chunk_0 + this_0->lane_0;
    uint length_0 = p_0->taps_0 * p_0->words_0;
    bool _S4;
    if(output_0 >= (p_0->outputs_0))
    {
        _S4 = true;
    }
    else
    {
        _S4 = along_0 >= length_0;
    }
    if(_S4)
    {
        return 0U;
    }
    return weights_0[output_0 * length_0 + along_0];
}

uint Share_rowWord_0(const Share_0 thread* this_1, const Multiply_0 constant* p_1, uint device* packed_0, int device* neighbours_0, uint i_0, uint chunk_1)
{
    uint row_0 = this_1->firstRow_0 + i_0;
    uint along_1 = chunk_1 + this_1->lane_0;
    bool _S5;
    if(row_0 >= (this_1->rows_0))
    {
        _S5 = true;
    }
    else
    {
        _S5 = along_1 >= (p_1->taps_0 * p_1->words_0);
    }
    if(_S5)
    {
        return 0U;
    }
    int _S6 = int(row_0);
    uint _S7 = p_1->taps_0;
    int source_0;
    if((p_1->taps_0) > 1U)
    {
        uint _S8 = row_0 * _S7;
        uint _S9 = along_1 / p_1->words_0;
        source_0 = neighbours_0[_S8 + _S9];
    }
    else
    {
        source_0 = _S6;
    }
    if(source_0 < int(0))
    {
        return 0U;
    }
    uint _S10 = uint(source_0) * p_1->words_0;
    uint _S11 = along_1 % p_1->words_0;
    return packed_0[_S10 + _S11];
}

float level_0(uint word_0, uint channel_0)
{
    return float(int(word_0 << (24U - 8U * channel_0)) >> 24U);
}

float4 silu_0(float4 x_0)
{
    return x_0 / (float4(1.0)  + exp(min(- x_0, float4(int4(int(80)) ))));
}

float roundEven_0(float x_1)
{
    float up_0 = floor(x_1 + 0.5);
    bool _S12;
    if((up_0 - x_1) == 0.5)
    {
        _S12 = (int(up_0) & int(1)) != int(0);
    }
    else
    {
        _S12 = false;
    }
    float _S13;
    if(_S12)
    {
        _S13 = up_0 - 1.0;
    }
    else
    {
        _S13 = up_0;
    }
    return _S13;
}

uint pack_0(float4 x_2, float step_0)
{
    uint i_1 = 0U;
    uint word_1 = 0U;
    for(;;)
    {
        if(i_1 < 4U)
        {
        }
        else
        {
            break;
        }
        uint word_2 = word_1 | ((uint(int(roundEven_0(clamp(x_2[i_1] / step_0, -127.0, 127.0)))) & 255U) << (8U * i_1));
        i_1 = i_1 + 1U;
        word_1 = word_2;
    }
    return word_1;
}

void Share_finish_0(const Share_0 thread* this_2, const Multiply_0 constant* p_2, packed_float4 device* affine_0, uint device* result_0, uint i_2, float4 sums_0)
{
    uint row_1 = this_2->firstRow_0 + i_2;
    uint quad_0 = this_2->firstOutput_0 / 4U + this_2->lane_0;
    uint quads_0 = p_2->outputs_0 / 4U;
    uint place_0 = row_1 * quads_0 + quad_0;
    bool _S14;
    if(row_1 >= (this_2->rows_0))
    {
        _S14 = true;
    }
    else
    {
        _S14 = quad_0 >= quads_0;
    }
    if(_S14)
    {
        return;
    }
    float4 value_0 = sums_0 * float4(*(affine_0+quad_0))  + float4(*(affine_0+(quads_0 + quad_0))) ;
    uint _S15 = p_2->ending_0;
    if((p_2->ending_0) == 2U)
    {
        *(result_0+place_0) = pack_0(silu_0(value_0), p_2->nextStep_0);
        return;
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
        uint _S16 = 4U * place_0 + j_0;
        uint device* _S17 = result_0+_S16;
        float _S18;
        if(_S15 == 1U)
        {
            _S18 = value_0[j_0] + (as_type<float>((*(result_0+_S16))));
        }
        else
        {
            _S18 = value_0[j_0];
        }
        *_S17 = (as_type<uint>((_S18)));
        j_0 = j_0 + 1U;
    }
    return;
}

struct EntryPointParams_0
{
    Multiply_0 p_3;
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
    array<float, int(4096)> threadgroup* rowLevels_0;
    array<float, int(1024)> threadgroup* weightLevels_0;
};

[[kernel]] void multiplyMatrices(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], uint3 group_1 [[threadgroup_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_counts_1 [[buffer(1)]], uint device* entryPointParams_packed_1 [[buffer(2)]], int device* entryPointParams_neighbours_1 [[buffer(3)]], uint device* entryPointParams_weights_1 [[buffer(4)]], packed_float4 device* entryPointParams_affine_1 [[buffer(5)]], uint device* entryPointParams_result_1 [[buffer(6)]])
{
    uint i_3;
    uint c_0;
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_counts_0 = entryPointParams_counts_1;
    (&kernelContext_0)->entryPointParams_packed_0 = entryPointParams_packed_1;
    (&kernelContext_0)->entryPointParams_neighbours_0 = entryPointParams_neighbours_1;
    (&kernelContext_0)->entryPointParams_weights_0 = entryPointParams_weights_1;
    (&kernelContext_0)->entryPointParams_affine_0 = entryPointParams_affine_1;
    (&kernelContext_0)->entryPointParams_result_0 = entryPointParams_result_1;
    threadgroup array<float, int(4096)> rowLevels_1;
    (&kernelContext_0)->rowLevels_0 = &rowLevels_1;
    threadgroup array<float, int(1024)> weightLevels_1;
    (&kernelContext_0)->weightLevels_0 = &weightLevels_1;
    uint sv_groupindex_0 = (sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)];
    uint rows_1 = entryPointParams_counts_1[entryPointParams_1->p_3.slot_0];
    if((group_1.x * 128U) >= rows_1)
    {
        return;
    }
    Share_0 own_0 = Share_x24init_0(group_1, sv_groupindex_0, rows_1);
    uint _S19 = sv_groupindex_0 / 32U * 2U * 8U * 32U;
    uint _S20 = 4U * own_0.line_0 * 32U + 4U * own_0.lane_0;
    thread array<simdgroup_matrix<float, int(8), int(8)>, int(8)> sums_1;
    thread simdgroup_matrix<float, int(8), int(8)> _S21;
    _slang_simdgroup_fill((&_S21), (0.0));
    sums_1[0U] = _S21;
    thread simdgroup_matrix<float, int(8), int(8)> _S22;
    _slang_simdgroup_fill((&_S22), (0.0));
    sums_1[1U] = _S22;
    thread simdgroup_matrix<float, int(8), int(8)> _S23;
    _slang_simdgroup_fill((&_S23), (0.0));
    sums_1[2U] = _S23;
    thread simdgroup_matrix<float, int(8), int(8)> _S24;
    _slang_simdgroup_fill((&_S24), (0.0));
    sums_1[3U] = _S24;
    thread simdgroup_matrix<float, int(8), int(8)> _S25;
    _slang_simdgroup_fill((&_S25), (0.0));
    sums_1[4U] = _S25;
    thread simdgroup_matrix<float, int(8), int(8)> _S26;
    _slang_simdgroup_fill((&_S26), (0.0));
    sums_1[5U] = _S26;
    thread simdgroup_matrix<float, int(8), int(8)> _S27;
    _slang_simdgroup_fill((&_S27), (0.0));
    sums_1[6U] = _S27;
    thread simdgroup_matrix<float, int(8), int(8)> _S28;
    _slang_simdgroup_fill((&_S28), (0.0));
    sums_1[7U] = _S28;
    uint chunk_2 = 0U;
    for(;;)
    {
        if(chunk_2 < (entryPointParams_1->p_3.taps_0 * entryPointParams_1->p_3.words_0))
        {
        }
        else
        {
            break;
        }
        thread Share_0 _S29 = own_0;
        uint _S30 = Share_weightWord_0(&_S29, &entryPointParams_1->p_3, (&kernelContext_0)->entryPointParams_weights_0, chunk_2);
        i_3 = 0U;
        uint staged_0 = 0U;
        for(;;)
        {
            if(i_3 < 4U)
            {
            }
            else
            {
                break;
            }
            thread Share_0 _S31 = own_0;
            uint _S32 = Share_rowWord_0(&_S31, &entryPointParams_1->p_3, (&kernelContext_0)->entryPointParams_packed_0, (&kernelContext_0)->entryPointParams_neighbours_0, i_3, chunk_2);
            c_0 = 0U;
            for(;;)
            {
                if(c_0 < 4U)
                {
                }
                else
                {
                    break;
                }
                (*(&kernelContext_0)->rowLevels_0)[_S20 + i_3 * 32U + c_0] = level_0(_S32, c_0);
                c_0 = c_0 + 1U;
            }
            uint staged_1 = staged_0 | _S32;
            i_3 = i_3 + 1U;
            staged_0 = staged_1;
        }
        c_0 = 0U;
        for(;;)
        {
            if(c_0 < 4U)
            {
            }
            else
            {
                break;
            }
            (*(&kernelContext_0)->weightLevels_0)[4U * sv_groupindex_0 + c_0] = level_0(_S30, c_0);
            c_0 = c_0 + 1U;
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
        bool _S33 = simd_any(staged_0 != 0U);
        if(_S33)
        {
            uint k_0 = 0U;
            for(;;)
            {
                if(k_0 < 32U)
                {
                }
                else
                {
                    break;
                }
                thread array<simdgroup_matrix<float, int(8), int(8)>, int(2)> left_0;
                simdgroup_matrix<float, int(8), int(8)> _S34 = (_slang_simdgroup_load<simdgroup_matrix<float, int(8), int(8)>>(&((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + k_0), (ulong)(32U)));
                left_0[0U] = _S34;
                simdgroup_matrix<float, int(8), int(8)> _S35 = (_slang_simdgroup_load<simdgroup_matrix<float, int(8), int(8)>>(&((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + 256U + k_0), (ulong)(32U)));
                left_0[1U] = _S35;
                simdgroup_matrix<float, int(8), int(8)> _S36 = (_slang_simdgroup_load_transpose<simdgroup_matrix<float, int(8), int(8)>>(&((*(((&kernelContext_0)->weightLevels_0)))[0]) + (k_0), (ulong)(32U)));
                simdgroup_matrix<float, int(8), int(8)> _S37 = linalg_coopMatMulAdd_0(left_0[0U], _S36, sums_1[0U]);
                sums_1[0U] = _S37;
                simdgroup_matrix<float, int(8), int(8)> _S38 = linalg_coopMatMulAdd_0(left_0[1U], _S36, sums_1[4U]);
                sums_1[4U] = _S38;
                simdgroup_matrix<float, int(8), int(8)> _S39 = (_slang_simdgroup_load_transpose<simdgroup_matrix<float, int(8), int(8)>>(&((*(((&kernelContext_0)->weightLevels_0)))[0]) + (256U + k_0), (ulong)(32U)));
                simdgroup_matrix<float, int(8), int(8)> _S40 = linalg_coopMatMulAdd_0(left_0[0U], _S39, sums_1[1U]);
                sums_1[1U] = _S40;
                simdgroup_matrix<float, int(8), int(8)> _S41 = linalg_coopMatMulAdd_0(left_0[1U], _S39, sums_1[5U]);
                sums_1[5U] = _S41;
                simdgroup_matrix<float, int(8), int(8)> _S42 = (_slang_simdgroup_load_transpose<simdgroup_matrix<float, int(8), int(8)>>(&((*(((&kernelContext_0)->weightLevels_0)))[0]) + (512U + k_0), (ulong)(32U)));
                simdgroup_matrix<float, int(8), int(8)> _S43 = linalg_coopMatMulAdd_0(left_0[0U], _S42, sums_1[2U]);
                sums_1[2U] = _S43;
                simdgroup_matrix<float, int(8), int(8)> _S44 = linalg_coopMatMulAdd_0(left_0[1U], _S42, sums_1[6U]);
                sums_1[6U] = _S44;
                simdgroup_matrix<float, int(8), int(8)> _S45 = (_slang_simdgroup_load_transpose<simdgroup_matrix<float, int(8), int(8)>>(&((*(((&kernelContext_0)->weightLevels_0)))[0]) + (768U + k_0), (ulong)(32U)));
                simdgroup_matrix<float, int(8), int(8)> _S46 = linalg_coopMatMulAdd_0(left_0[0U], _S45, sums_1[3U]);
                sums_1[3U] = _S46;
                simdgroup_matrix<float, int(8), int(8)> _S47 = linalg_coopMatMulAdd_0(left_0[1U], _S45, sums_1[7U]);
                sums_1[7U] = _S47;
                k_0 = k_0 + 8U;
            }
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
        chunk_2 = chunk_2 + 8U;
    }
    simdgroup_store((sums_1[0U]), &((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19), (ulong)(32U));
    simdgroup_store((sums_1[1U]), &((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + 8U), (ulong)(32U));
    simdgroup_store((sums_1[2U]), &((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + 16U), (ulong)(32U));
    simdgroup_store((sums_1[3U]), &((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + 24U), (ulong)(32U));
    simdgroup_store((sums_1[4U]), &((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + 256U), (ulong)(32U));
    simdgroup_store((sums_1[5U]), &((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + 264U), (ulong)(32U));
    simdgroup_store((sums_1[6U]), &((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + 272U), (ulong)(32U));
    simdgroup_store((sums_1[7U]), &((*(((&kernelContext_0)->rowLevels_0)))[0]) + (_S19 + 280U), (ulong)(32U));
    threadgroup_barrier(mem_flags::mem_threadgroup);
    i_3 = 0U;
    for(;;)
    {
        if(i_3 < 4U)
        {
        }
        else
        {
            break;
        }
        uint first_0 = _S20 + i_3 * 32U;
        float4 _S48 = float4((*(&kernelContext_0)->rowLevels_0)[first_0], (*(&kernelContext_0)->rowLevels_0)[first_0 + 1U], (*(&kernelContext_0)->rowLevels_0)[first_0 + 2U], (*(&kernelContext_0)->rowLevels_0)[first_0 + 3U]);
        thread Share_0 _S49 = own_0;
        Share_finish_0(&_S49, &entryPointParams_1->p_3, (&kernelContext_0)->entryPointParams_affine_0, (&kernelContext_0)->entryPointParams_result_0, i_3, _S48);
        i_3 = i_3 + 1U;
    }
    return;
}

