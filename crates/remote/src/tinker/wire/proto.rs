//! The protobuf form of passes and samples. Arrays are little-endian bytes.

use std::collections::BTreeMap;

use clotho_core::{Sample, SampledToken, StopReason, TokenId};
use prost::Message;

use super::{Outputs, Pass, Passed, Row, Sampled, Turn};

const FLOAT32: i32 = 1;
const INT64: i32 = 2;
const INT32: i32 = 3;
const BFLOAT16: i32 = 4;
const TARGETS: &str = "target_tokens";
/// The most values that one request's sparse tensors may stand for.
const MOST_SPARSE: usize = 1 << 26;

#[derive(Message)]
struct ForwardBackwardRequest {
    #[prost(string, tag = "1")]
    model_id: String,
    #[prost(int32, tag = "2")]
    seq_id: i32,
    #[prost(message, repeated, tag = "3")]
    data: Vec<Datum>,
    #[prost(string, tag = "4")]
    loss_fn: String,
    #[prost(btree_map = "string, double", tag = "5")]
    loss_fn_config: BTreeMap<String, f64>,
    #[prost(bool, tag = "6")]
    forward_only: bool,
}

#[derive(Message)]
struct Datum {
    #[prost(message, repeated, tag = "1")]
    model_input: Vec<Chunk>,
    #[prost(btree_map = "string, message", tag = "2")]
    loss_fn_inputs: BTreeMap<String, Tensor>,
}

#[derive(Message)]
struct Chunk {
    /// Absent from a chunk of an image or of sound.
    #[prost(message, optional, tag = "1")]
    encoded_text: Option<EncodedText>,
}

#[derive(Message)]
struct EncodedText {
    #[prost(bytes = "vec", tag = "1")]
    tokens: Vec<u8>,
}

#[derive(Message, PartialEq)]
struct Tensor {
    #[prost(bytes = "vec", optional, tag = "1")]
    dense: Option<Vec<u8>>,
    #[prost(message, optional, tag = "2")]
    sparse_csr: Option<SparseCsr>,
    #[prost(int32, tag = "3")]
    dtype: i32,
    #[prost(uint64, repeated, tag = "4")]
    shape: Vec<u64>,
}

#[derive(Message, PartialEq)]
struct SparseCsr {
    #[prost(bytes = "vec", tag = "1")]
    values: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    crow_indices: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    col_indices: Vec<u8>,
}

#[derive(Message)]
struct ForwardBackwardOutput {
    #[prost(string, tag = "1")]
    loss_fn_output_type: String,
    #[prost(message, repeated, tag = "2")]
    loss_fn_outputs: Vec<ArrayRecord>,
    #[prost(btree_map = "string, double", tag = "3")]
    metrics: BTreeMap<String, f64>,
}

#[derive(Message)]
struct ArrayRecord {
    #[prost(btree_map = "string, message", tag = "2")]
    fields: BTreeMap<String, BatchedTensor>,
    #[prost(uint64, tag = "3")]
    num_datums: u64,
}

#[derive(Message, PartialEq)]
struct BatchedTensor {
    #[prost(bytes = "vec", tag = "1")]
    data: Vec<u8>,
    /// In bytes: where each datum starts, and where the last ends.
    #[prost(bytes = "vec", tag = "2")]
    offsets: Vec<u8>,
    #[prost(int32, tag = "3")]
    dtype: i32,
    #[prost(uint64, repeated, tag = "4")]
    trailing_shape: Vec<u64>,
}

#[derive(Message)]
struct SampleResponse {
    #[prost(message, repeated, tag = "1")]
    sequences: Vec<SampledSequence>,
    #[prost(bytes = "vec", tag = "2")]
    prompt_logprobs: Vec<u8>,
}

#[derive(Message)]
struct SampledSequence {
    /// An enum, in which 0 is a stop and 1 the length.
    #[prost(bool, tag = "1")]
    is_cut_off: bool,
    #[prost(bytes = "vec", tag = "2")]
    tokens: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    logprobs: Vec<u8>,
}

impl Pass {
    pub fn encode(&self, turn: &Turn) -> Vec<u8> {
        ForwardBackwardRequest {
            model_id: turn.model_id.clone(),
            seq_id: turn.seq_id.unwrap_or(0) as i32,
            data: self.rows.iter().map(Datum::of).collect(),
            loss_fn: self.loss.clone(),
            loss_fn_config: self.config.clone(),
            forward_only: self.forward_only,
        }
        .encode_to_vec()
    }

    /// A pass that makes no sense has still had its turn.
    pub fn decode(bytes: &[u8]) -> Result<(Turn, Result<Self, String>), String> {
        let ForwardBackwardRequest { model_id, seq_id, data, loss_fn, loss_fn_config, forward_only } =
            read(bytes)?;
        let mut room = MOST_SPARSE;
        let rows = data
            .iter()
            .enumerate()
            .map(|(nth, it)| it.row(&mut room).map_err(|why| format!("datum {nth}: {why}")));
        let pass = Result::from_iter(rows).map(|rows| Self {
            rows,
            loss: loss_fn,
            config: loss_fn_config,
            forward_only,
        });
        Ok((Turn { model_id, seq_id: (seq_id > 0).then_some(seq_id as u64) }, pass))
    }
}

impl Datum {
    fn of(row: &Row) -> Self {
        let shape = Vec::from_iter([row.tokens.len()].into_iter().chain(row.width).map(|size| size as u64));
        let tensor =
            |dtype, dense| Tensor { dense: Some(dense), sparse_csr: None, dtype, shape: shape.clone() };
        let targets = tensor(INT64, row.targets.iter().flat_map(|&id| i64::from(id).to_le_bytes()).collect());
        let inputs =
            row.inputs.iter().map(|(name, values)| (name.clone(), tensor(FLOAT32, pack_floats(values))));
        let tokens = row.tokens.iter().flat_map(|id| id.to_le_bytes()).collect();
        Self {
            model_input: vec![Chunk { encoded_text: Some(EncodedText { tokens }) }],
            loss_fn_inputs: inputs.chain([(TARGETS.into(), targets)]).collect(),
        }
    }

    fn row(&self, room: &mut usize) -> Result<Row, String> {
        let mut row = Row::default();
        for chunk in &self.model_input {
            let text = chunk.encoded_text.as_ref().ok_or("only text can be read, and not images or sound")?;
            row.tokens.extend(ids(numbers(&text.tokens, INT32)?)?);
        }
        let targets = self.loss_fn_inputs.get(TARGETS).ok_or("it has no `target_tokens`")?;
        (row.targets, row.width) = (ids(targets.values(room)?)?, targets.shape.get(1).map(|&it| it as usize));
        let (count, len) = (row.targets.len(), row.tokens.len());
        if len == 0 || row.width == Some(0) || Some(count) != len.checked_mul(row.width.unwrap_or(1)) {
            return Err(format!(
                "it has {len} tokens and {count} `target_tokens`; each token needs its target"
            ));
        }
        for (name, tensor) in self.loss_fn_inputs.iter().filter(|(name, _)| *name != TARGETS) {
            row.inputs.insert(name.clone(), floats(tensor.values(room)?));
        }
        Ok(row)
    }
}

impl Tensor {
    fn values(&self, room: &mut usize) -> Result<Vec<f64>, String> {
        let Some(sparse) = &self.sparse_csr else {
            return numbers(self.dense.as_deref().unwrap_or_default(), self.dtype);
        };
        let &[rows, cols] = &self.shape[..] else {
            return Err("a sparse tensor needs two dimensions".into());
        };
        let size = rows.saturating_mul(cols) as usize;
        *room = room.checked_sub(size).ok_or("its sparse tensors are too large; send fewer targets")?;
        let (values, columns) = (numbers(&sparse.values, self.dtype)?, places(&sparse.col_indices)?);
        let starts = places(&sparse.crow_indices)?;
        let is_whole = starts.first() == Some(&0) && starts.last() == Some(&values.len());
        if !is_whole
            || !starts.is_sorted()
            || starts.len() as u64 - 1 != rows
            || columns.len() != values.len()
        {
            return Err("a sparse tensor's `crow_indices` do not divide its values among its rows".into());
        }
        let mut dense = vec![0.0; size];
        for (row, span) in starts.windows(2).enumerate() {
            for at in span[0]..span[1] {
                if columns[at] as u64 >= cols {
                    return Err("a sparse tensor's indices lie outside it".into());
                }
                dense[row * cols as usize + columns[at]] = values[at];
            }
        }
        Ok(dense)
    }
}

impl Passed {
    /// A record for each row, as their widths may differ.
    pub fn encode(&self) -> Vec<u8> {
        let record = |Outputs { values, width }: &Outputs| {
            let tensor = |values: &[f32]| BatchedTensor {
                data: pack_floats(values),
                offsets: [0, size_of_val(values) as i64].into_iter().flat_map(i64::to_le_bytes).collect(),
                dtype: FLOAT32,
                trailing_shape: width.iter().map(|&it| it as u64).collect(),
            };
            ArrayRecord {
                fields: values.iter().map(|(name, it)| (name.clone(), tensor(it))).collect(),
                num_datums: 1,
            }
        };
        ForwardBackwardOutput {
            loss_fn_output_type: "ArrayRecord".into(),
            loss_fn_outputs: self.rows.iter().map(record).collect(),
            metrics: self.metrics.clone(),
        }
        .encode_to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let ForwardBackwardOutput { loss_fn_outputs, metrics, .. } = read(bytes)?;
        let mut rows = Vec::<Outputs>::new();
        for record in loss_fn_outputs {
            let first = rows.len();
            for (name, tensor) in record.fields {
                for (nth, span) in places(&tensor.offsets)?.windows(2).enumerate() {
                    let part = tensor.data.get(span[0]..span[1]).ok_or("an offset is out of range")?;
                    rows.resize_with(rows.len().max(first + nth + 1), Outputs::default);
                    rows[first + nth].values.insert(name.clone(), floats(numbers(part, tensor.dtype)?));
                    rows[first + nth].width = tensor.trailing_shape.first().map(|&it| it as usize);
                }
            }
        }
        Ok(Self { rows, metrics })
    }
}

impl Sampled {
    pub fn encode(&self) -> Vec<u8> {
        let sequence = |Sample { tokens, stop }: &Sample| SampledSequence {
            is_cut_off: *stop == StopReason::Length,
            tokens: tokens.iter().flat_map(|token| token.id.to_le_bytes()).collect(),
            logprobs: tokens.iter().flat_map(|token| token.logprob.to_le_bytes()).collect(),
        };
        let sequences = self.samples.iter().map(sequence).collect();
        SampleResponse { sequences, prompt_logprobs: pack_floats(&self.prompt_logprobs) }.encode_to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let sample = |sequence: &SampledSequence| {
            let (ids, logprobs) =
                (ids(numbers(&sequence.tokens, INT32)?)?, numbers(&sequence.logprobs, FLOAT32)?);
            if ids.len() != logprobs.len() {
                return Err(format!("a sample has {} tokens and {} log-probs", ids.len(), logprobs.len()));
            }
            let tokens =
                ids.into_iter().zip(floats(logprobs)).map(|(id, logprob)| SampledToken { id, logprob });
            let stop = if sequence.is_cut_off { StopReason::Length } else { StopReason::Stop };
            Ok(Sample { tokens: tokens.collect(), stop })
        };
        let SampleResponse { sequences, prompt_logprobs } = read(bytes)?;
        let samples = sequences.iter().map(sample).collect::<Result<_, String>>()?;
        Ok(Self { samples, prompt_logprobs: floats(numbers(&prompt_logprobs, FLOAT32)?) })
    }
}

fn read<T: Message + Default>(bytes: &[u8]) -> Result<T, String> {
    T::decode(bytes).map_err(|error| error.to_string())
}

fn numbers(bytes: &[u8], dtype: i32) -> Result<Vec<f64>, String> {
    fn each<const N: usize>(bytes: &[u8], widen: fn([u8; N]) -> f64) -> Result<Vec<f64>, String> {
        match bytes.as_chunks() {
            (whole, []) => Ok(whole.iter().copied().map(widen).collect()),
            _ => Err("an array ends in the middle of a number".into()),
        }
    }
    match dtype {
        FLOAT32 => each(bytes, |it| f32::from_le_bytes(it).into()),
        INT64 => each(bytes, |it| i64::from_le_bytes(it) as f64),
        INT32 => each(bytes, |it| i32::from_le_bytes(it).into()),
        BFLOAT16 => each(bytes, |[low, high]| f32::from_le_bytes([0, 0, low, high]).into()),
        _ => Err(format!("an array has the unknown type {dtype}")),
    }
}

fn places(bytes: &[u8]) -> Result<Vec<usize>, String> {
    let place =
        |it: f64| if it >= 0.0 { Ok(it as usize) } else { Err(format!("{it} is no place in an array")) };
    numbers(bytes, INT64)?.into_iter().map(place).collect()
}

fn ids(numbers: Vec<f64>) -> Result<Vec<TokenId>, String> {
    let id = |it: f64| {
        Some(it as TokenId).filter(|&id| f64::from(id) == it).ok_or_else(|| format!("{it} is not a token"))
    };
    numbers.into_iter().map(id).collect()
}

fn floats(numbers: Vec<f64>) -> Vec<f32> {
    numbers.into_iter().map(|number| number as f32).collect()
}

fn pack_floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pass(rows: &[Vec<(u32, u32, f32)>]) -> (Turn, Pass) {
        let row = |cells: &Vec<(u32, u32, f32)>| Row {
            tokens: cells.iter().map(|cell| cell.0).collect(),
            targets: cells.iter().map(|cell| cell.1).collect(),
            width: None,
            inputs: [("weights".into(), cells.iter().map(|cell| cell.2).collect())].into(),
        };
        let pass = Pass { rows: rows.iter().map(row).collect(), loss: "ppo".into(), ..Pass::default() };
        (Turn { model_id: "m".into(), seq_id: Some(3) }, pass)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_pass_survives_the_wire(rows in vec(vec((0..1u32 << 31, 0..1u32 << 31, -9f32..9.0), 1..6), 0..4)) {
            let (turn, pass) = pass(&rows);
            prop_assert_eq!(Pass::decode(&pass.encode(&turn)), Ok((turn, Ok(pass))));
        }
    }

    #[test]
    fn fuzzed_tensors_are_refused_or_can_be_sent_on() {
        let (turn, pass) = pass(&[vec![(1, 2, 0.5), (2, 3, 1.0)], vec![(7, 8, -1.0)]]);
        let outputs = Outputs { values: [("logprobs".into(), vec![-1.0, -2.0])].into(), width: Some(2) };
        let passed = Passed { rows: vec![outputs; 2], metrics: [("loss:sum".into(), 3.0)].into() };
        let tokens = vec![SampledToken { id: 5, logprob: -0.5 }; 3];
        let samples = vec![Sample { tokens, stop: StopReason::Length }];
        let sampled = Sampled { samples, prompt_logprobs: vec![-1.0; 2] };
        clotho_fixtures::fuzz([pass.encode(&turn), passed.encode(), sampled.encode()], |bytes| {
            if let Ok((turn, Ok(pass))) = Pass::decode(bytes) {
                let again = Pass::decode(&pass.encode(&turn)).unwrap().1.unwrap();
                assert!(again.rows.iter().map(|it| &it.targets).eq(pass.rows.iter().map(|it| &it.targets)));
            }
            if let Ok(passed) = Passed::decode(bytes) {
                assert!(Passed::decode(&passed.encode()).unwrap().rows.len() <= bytes.len());
            }
            if let Ok(sampled) = Sampled::decode(bytes) {
                assert_eq!(Sampled::decode(&sampled.encode()).unwrap().samples.len(), sampled.samples.len());
            }
        });
    }

    #[test]
    fn a_record_of_several_rows_is_cut_at_its_offsets_in_bytes() {
        let offsets = [0i64, 4, 12].into_iter().flat_map(i64::to_le_bytes).collect();
        let tensor = BatchedTensor {
            data: pack_floats(&[1.0, 2.0, 3.0]),
            offsets,
            dtype: FLOAT32,
            ..Default::default()
        };
        let record = ArrayRecord { fields: [("logprobs".into(), tensor)].into(), num_datums: 2 };
        let bytes =
            ForwardBackwardOutput { loss_fn_outputs: vec![record], ..Default::default() }.encode_to_vec();
        let rows = Passed::decode(&bytes).unwrap().rows;
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| &row.values["logprobs"][..])),
            [&[1.0][..], &[2.0, 3.0]]
        );
    }
}
