//! Keys and signed messages, for the operator and the sidecars.

mod authenticity;
mod bulletin;
mod channel;
mod envelope;
mod id;
mod key;
mod node_key;
mod operator_key;
mod seal;
mod signed;
mod statement;
mod ticket;

pub use authenticity::Authenticity;
pub use bulletin::{Generations, Notice, StateDigest};
pub use channel::key_of_peer;
pub use envelope::{ReceiptForm, verify_dispatch, verify_receipt};
pub use id::Id;
pub use key::{KeyError, random};
pub use node_key::{NodeKey, NodePublicKey, PairKey, TAG_LEN};
pub use operator_key::OperatorKey;
pub use refit_api::{MAX_GENERATIONS, MAX_REVOKED};
pub use seal::{SealError, seal};
pub use signed::{BadSignature, Signable, Signature, Signed, Verified, VerifyingKey};
pub use statement::verify_statement;
pub use ticket::{TicketError, verify_ticket};
