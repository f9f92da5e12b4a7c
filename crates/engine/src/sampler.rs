//! Batched decoding. Each tick is one forward pass that advances every live sequence by a token and
//! reads the prompts of those that take the free places.

use clotho_core::{BackendError, Interrupt, Rng, Sample, SampleRequest, SampledToken, StopReason};
use clotho_kernels::{Choice, KvCache, Page, Pick};

use crate::batch::{Batch, divide};
use crate::forward::{Activations, Keep, Network};
use crate::head::Head;
use crate::memory::EXTRA_ROWS;

pub(crate) struct Sampler<'a> {
    pub network: Network<'a>,
    pub cache: &'a mut KvCache,
    pub activations: &'a mut Activations,
    pub head: &'a mut Head,
    /// The most sequences that may be live at once.
    pub places: usize,
    pub interrupt: &'a Interrupt,
}

struct Live {
    request: usize,
    rng: Rng,
    pages: Vec<Page>,
    /// Its latest row in the current batch.
    row: usize,
}

impl Sampler<'_> {
    pub fn run(self, requests: &[SampleRequest]) -> Result<Vec<Sample>, BackendError> {
        let mut samples = vec![Sample { tokens: Vec::new(), stop: StopReason::Length }; requests.len()];
        let mut waiting = Vec::from_iter((0..requests.len()).filter(|&index| requests[index].max_tokens > 0));
        let mut live = Vec::<Live>::new();
        while !(waiting.is_empty() && live.is_empty()) {
            if self.interrupt.is_raised() {
                return Err(BackendError::Interrupted);
            }
            let admitted = admit(requests, &mut waiting, self.places, live.len());
            let prompts = Vec::from_iter(admitted.iter().map(|&index| requests[index].prompt.as_slice()));
            let (mut batch, placed) = Batch::pack(&prompts, self.cache);
            for sequence in &mut live {
                let tokens = &samples[sequence.request].tokens;
                let position = requests[sequence.request].prompt.len() + tokens.len() - 1;
                sequence.row =
                    batch.extend(tokens[tokens.len() - 1].id, position, &mut sequence.pages, self.cache);
            }
            live.extend(admitted.into_iter().zip(placed).map(|(request, placed)| Live {
                request,
                rng: Rng::new(requests[request].seed),
                row: placed.rows[placed.rows.len() - 1],
                pages: placed.pages,
            }));

            self.network.forward(&batch, self.cache, self.activations, Keep::Nothing);
            let picks =
                Vec::from_iter(live.iter_mut().map(|live| (live.row, live.pick(&requests[live.request]))));
            let mut picked =
                self.head.pick(self.network, self.activations.output(), &picks, None)?.into_iter();
            live.retain(|sequence| {
                let (request, sample) = (&requests[sequence.request], &mut samples[sequence.request]);
                let picked = picked.next().expect("one pick for each live sequence");
                sample.tokens.push(SampledToken { id: picked.token, logprob: picked.logprob });
                if request.stop_tokens.contains(&picked.token) {
                    sample.stop = StopReason::Stop;
                }
                sample.stop == StopReason::Length && sample.tokens.len() < request.max_tokens
            });
        }
        Ok(samples)
    }
}

impl Live {
    fn pick(&mut self, request: &SampleRequest) -> Pick {
        if request.temperature > 0.0 {
            Pick { temperature: request.temperature, choice: Choice::Draw(self.rng.unit()) }
        } else {
            Pick { temperature: 1.0, choice: Choice::Likeliest }
        }
    }
}

/// Takes the requests that start in this tick from `waiting`. Only those that start together share
/// a prompt, so free places are left to add up rather than filled one by one.
fn admit(requests: &[SampleRequest], waiting: &mut Vec<usize>, places: usize, live: usize) -> Vec<usize> {
    let next = &waiting[..waiting.len().min(places - live)];
    if next.len() < waiting.len().min(places.div_ceil(4)) {
        return Vec::new();
    }
    let prompts = Vec::from_iter(next.iter().map(|&index| requests[index].prompt.as_slice()));
    let fitting = divide(&prompts, EXTRA_ROWS).into_iter().next().unwrap_or_default();
    let admitted = Vec::from_iter(fitting.into_iter().map(|nth| next[nth]));
    waiting.retain(|index| !admitted.contains(index));
    admitted
}
